"""What Slurm prints, including the forms of versions that the sandbox is not."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from controller.backends.slurm import parsing
from controller.backends.slurm.refusals import classify
from controller.model.queue import UNLISTED, Answer, QueueEntry
from controller.node.supervise.slurm_job import JobView, interpret
from controller.protocol import requeue_hold
from controller.protocol.hostlist import expand_hosts
from controller.protocol.records import Outcome

TOKEN = "abcdef01234567"
ROW = f"7|N/A|RUNNING|1|0|1700|n[1-2]|None|train.{TOKEN}|\n"


@given(st.text(st.sampled_from("|\n a7.:N/A")))
def test_other_jobs_names_hide_none_of_ours(name):
    other = f"8|N/A|PENDING|0|0|N/A||Priority|{name}|\n"
    assert parsing.parse_squeue(other + ROW + other) == [
        QueueEntry(TOKEN, None, "7", "RUNNING", "", 1, "n[1-2]", 0, 1700)
    ]


@given(st.text(st.sampled_from("|\n0-9%,:[]_ RUNNING²"), max_size=12), st.integers(0, 40))
def test_no_damage_makes_a_parser_raise(garbage, at):
    for parse, row in (
        (parsing.parse_squeue, ROW),
        (lambda text: parsing.parse_sacct(text, 1), f"7_[1-3]|PENDING|0:0|0|n1|train.{TOKEN}\n"),
    ):
        assert all(each.token == TOKEN for each in parse(row[:at] + garbage + row[at:]))


@given(st.sets(st.integers(0, 60), min_size=1))
def test_task_lists_read_back(tasks):
    queue = [QueueEntry(TOKEN, task, f"7_{task}", "PENDING") for task in range(62)]
    (target,) = parsing.cancel_targets([queue[task] for task in tasks], queue)
    assert set(parsing.expand_tasks(target.removeprefix("7_[").removesuffix("]") + "%4")) == tasks
    assert parsing.cancel_targets(queue, queue) == ["7"]


def test_small_formats():
    assert list(parsing.expand_tasks("0-4:2,9,1...%2")) == [0, 2, 4, 9, UNLISTED]
    assert [parsing.exit_code(each) for each in ("0", "768", "9", "3:0", "0:9")] == [0, 3, 137, 3, 137]
    assert parsing.parse_job_id("Welcome to cluster 9\n123;sandbox\n") == "123"
    assert expand_hosts("r[1-2]n[08-09],gpu3") == ["r1n08", "r1n09", "r2n08", "r2n09", "gpu3"]


def test_accounting_gives_each_jobs_last_word():
    rows = ["7|REQUEUED|0:0|9|n1", "7|CANCELLED by 500|0:15|3|n2", "8|CANCELLED by 0|0:0|0|n3"]
    output = "".join(f"{row}|train.{TOKEN}\n" for row in rows) + "7|COMPLETED|0:0|5|n1|someone-elses\n"
    assert [each[2:6] for each in parsing.parse_sacct(output, 500)] == [
        ("7", "CANCELLED", "", 1),
        ("8", "BOOT_FAIL", "", 0),
    ]


POLICY = (
    "sbatch: error: Batch job submission failed: "
    "Job violates accounting/QOS policy (job submit limit, user's size and/or time limits)"
)


@pytest.mark.parametrize(
    ("words", "answer"),
    [
        *(
            (f"sbatch: error: {limit}\n{POLICY}", Answer.TOO_MANY)
            for limit in (
                "AssocMaxSubmitJobLimit",
                "QOSMaxSubmitJobPerUserLimit",
                "AssocGrpSubmitJobsLimit",
                "MaxSubmitJobsPerAccount",
            )
        ),
        (f"sbatch: error: QOSMaxWallDurationPerJobLimit\n{POLICY}", Answer.REJECTED),
        ("sbatch: unrecognized option '--segment=4'", Answer.REJECTED),
        ("Batch job submission failed: Socket timed out on send/recv operation", Answer.UNKNOWN),
        ("Batch job submission failed: something new", Answer.UNKNOWN),
        ("Batch job submission failed: Required partition not available (inactive or drain)", Answer.DEFERRED),
    ],
)
def test_refusals(words, answer):
    assert classify(words).answer is answer


@pytest.mark.parametrize(
    ("view", "end_notice", "cause", "may_requeue"),
    [
        (JobView("RUNNING", 0, None, 900), "", None, True),
        (JobView("RUNNING", 0, 100, 160), "", Outcome.PREEMPTED, True),
        (JobView("COMPLETING", 0, 100, 100), "PREEMPTION ***", Outcome.PREEMPTED, True),
        (JobView("COMPLETING", 0, 100, 100), "", Outcome.CANCELLED, False),  # scancel in the first second of grace
        (JobView("COMPLETING", 0, None, 910), "", Outcome.TIME_LIMIT, True),
        (JobView("COMPLETING", 1, None, 100), "JOB REQUEUE ***", Outcome.PREEMPTED, False),
        (JobView("PENDING", 1, None, None), "", Outcome.NODE_FAILURE, False),
        (JobView("CANCELLED", 0, None, 100), "", Outcome.CANCELLED, False),
        (JobView("NODE_FAIL", 0, None, 100), "", Outcome.NODE_FAILURE, False),
        (JobView("PENDING", 0, None, None), "", Outcome.NODE_FAILURE, False),  # slurmctld has forgotten this start
        (JobView("COMPLETED", 0, None, 100), "", Outcome.NODE_FAILURE, False),  # and the second one has ended
    ],
)
def test_a_runner_never_requeues_what_may_have_been_cancelled(view, end_notice, cause, may_requeue):
    assert interpret(view, 0, 900, end_notice)[:2] == (cause, may_requeue)


@pytest.mark.parametrize(
    ("row", "now", "start"),
    [
        ("COMPLETING|1|100|100|None|3600|", 3610, "01:00:15"),  # long after it was submitted
        ("COMPLETING|2|100|105|None|3600|", None, "01:00:05"),  # for the second time, where sdiag is forbidden
        ("COMPLETING|1|100|9000|None|3600|", 3610, None),  # a person has set its start already
        ("PENDING|1|3600|3721|BeginTime|N/A|", None, "01:00:05"),
        ("PENDING|1|3600|7200|BeginTime|N/A|", None, None),
        ("PENDING|1|3600|3721|JobHeldUser|N/A|", None, None),
        ("", None, None),
    ],
)
def test_the_start_of_a_requeued_job(row, now, start):
    assert requeue_hold.next_start(row, 5, now=now) == (start and f"1970-01-01T{start}")
