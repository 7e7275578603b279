"""State in, state out. Cases that take hours, or a file system that the sandbox lacks."""

import pytest

from controller.model import resolve
from controller.model.definition import RunContext, Target, define
from controller.model.queue import QueueEntry
from controller.model.run import Run, Submission
from controller.model.spec.job import JobSpec
from controller.node.supervise import next_step
from controller.node.supervise.claim import ClaimDecision, decide_claim
from controller.plan import nodes, restarts
from controller.plan.observation import Cancel, Observation, Prerequisites, Records, Revoke, UntrackedJob
from controller.plan.runs import is_quiet, plan
from controller.protocol import budget
from controller.protocol.codec import decode, encode
from controller.protocol.order import Entry, Policy
from controller.protocol.phases import Phase
from controller.protocol.records import Attempt, Outcome
from controller.reconcile.observe import Queue
from controller.views import costs

SLURM = Target("slurm")


def submitted(state="RUNNING", **spec):
    spec = JobSpec({"command": ["x"], "checkpoint": {}, **spec})
    known = define(spec, spec, SLURM, ("/runs",))
    own = Submission("t1", SLURM, 0, known.work, known.shape, known.policy, job_id="7", state=state)
    return Run(
        "a-1", "a", known, RunContext("/runs", "tag", "me", "/", "env"), 0, submission=own, checked=True, observed=1
    )


def attempt(number=1, outcome=None, **more):
    return Attempt(number, "t1", None, "7", number - 1, outcome=outcome, end_time=5 if outcome else None)._replace(
        **more
    )


def step(run, now, *records, state=None, answered=True, **seen):
    queue_entry = (
        QueueEntry("t1", None, "7", state, restarts=seen.pop("restarts", 0), reason=seen.pop("reason", ""))
        if state
        else None
    )
    view = Observation(now if answered else None, queue_entry, records=Records(records), **seen)
    return plan(run, resolve.policy(run.definition), view, Prerequisites(), now)


def test_twenty_preemptions_cost_no_failure():
    run = step(submitted(), 1, *(attempt(n, Outcome.PREEMPTED) for n in range(1, 21)), state="PENDING", restarts=20).run
    assert (run.phase, run.not_before) == (Phase.QUEUED, 0)
    assert step(run, 2, attempt(21, Outcome.SUCCEEDED), state="COMPLETED", restarts=20).run.phase is Phase.SUCCEEDED


@pytest.mark.parametrize(
    ("records", "restarts", "is_shortened"),
    [
        ([attempt(1, Outcome.PREEMPTED)], 1, True),
        ([attempt(1, Outcome.TIME_LIMIT)], 1, True),
        ([attempt(1, warned=Outcome.PREEMPTED)], 1, True),  # killed as it saved
        ([attempt(1, Outcome.NODE_FAILURE), attempt(2, Outcome.PREEMPTED)], 2, True),
        ([attempt(1, Outcome.NODE_FAILURE)], 1, False),
        ([attempt(1)], 1, False),  # its runner died without a word
        ([attempt(1, Outcome.ERROR, restarts_in_place=True)], 1, False),  # or did so during a backoff
        ([attempt(1, Outcome.PREEMPTED)], 2, False),  # the last start left no record
        ([], 1, False),
    ],
)
def test_the_hold_stands_where_a_node_may_have_failed(records, restarts, is_shortened):
    run = submitted(restart={"errors": 1})
    assert step(run, 9, *records, state="PENDING", restarts=restarts).shortens_hold == is_shortened


def test_the_hold_is_shortened_once_a_preemptions_record_shows_up():
    run = step(submitted(), 9, attempt(), state="PENDING", restarts=1).run
    assert step(run, 30, attempt(1, Outcome.PREEMPTED), state="PENDING", restarts=1).shortens_hold


def test_an_hour_of_silence_changes_nothing():
    run = step(submitted(), 0, attempt(), state="RUNNING").run
    for now in range(30, 3600, 30):
        assert step(run, now, answered=False)[:4] == (run, (), (), False)


def test_lost_takes_two_answers_and_two_minutes():
    run = step(submitted(), 1000, attempt()).run
    assert step(run, 1030, state="RUNNING").run.submission.missing_since is None  # one empty answer was a glitch
    assert step(run, 1119).run.submission
    lost = step(run, 1120)
    assert (lost.run.attempts[0].outcome, lost.run.reason, len(lost.revocations)) == (Outcome.LOST, "BackOff", 1)


@pytest.mark.parametrize("state", [None, "COMPLETED"])
def test_an_end_record_that_shows_up_a_minute_late(state):
    run = step(submitted(), 0, attempt(), state=state).run
    waiting = step(run, 59, state=state)
    assert (waiting.run.reason, waiting.ready) == ("AwaitingRecord", False)
    assert step(waiting.run, 60, attempt(1, Outcome.SUCCEEDED), state=state).run.phase is Phase.SUCCEEDED


def test_completed_alone_is_never_success():
    run = step(step(submitted(), 0, attempt(), state="COMPLETED").run, 500, state="COMPLETED").run
    assert run.attempts[0].outcome is Outcome.LOST and run.phase is Phase.PENDING


@pytest.mark.parametrize(
    ("state", "outcome"),
    [
        ("TIMEOUT", "TimeLimit"),
        ("PREEMPTED", "Preempted"),
        ("NODE_FAIL", "NodeFailure"),
        ("OUT_OF_MEMORY", "OutOfMemory"),
        ("CANCELLED", "Cancelled"),
    ],
)
def test_with_no_end_record_slurms_state_closes_the_attempt(state, outcome):
    assert (
        step(submitted(), 9, attempt(), accounted=QueueEntry("t1", None, "7", state)).run.attempts[0].outcome == outcome
    )


def test_another_job_under_our_id_is_not_ours():
    assert Queue([QueueEntry("other", None, "7", "COMPLETED")], 0).find(submitted().submission) is None


def test_a_twin_array_does_not_speak_for_ours():
    own = submitted().submission._replace(job_id="7_1", task=1)
    assert [Queue([QueueEntry("t1", 0, each, "PENDING")], 0).knows_array(own) for each in ("7_0", "6_0")] == [
        True,
        False,
    ]


def test_sixteen_hours_behind_a_quota():
    run = step(submitted("PENDING"), 0, state="PENDING", reason="QOSGrpGRES").run
    assert "at a quota" in run.message and is_quiet(run, QueueEntry("t1", None, "7", "PENDING", "QOSGrpGRES"))
    assert step(run, 16 * 3600, state="PENDING", reason="QOSGrpGRES")[:4] == (run, (), (), False)


@pytest.mark.parametrize(("we_cancelled", "outcome"), [(True, Outcome.STOPPED), (False, Outcome.CANCELLED)])
def test_after_a_lost_database_the_order_says_who_cancelled(we_cancelled, outcome):
    run = step(submitted()._replace(submission=None), 1, attempt(), we_cancelled=we_cancelled).run
    result = step(run, 2, attempt(), state="CANCELLED")
    assert ([each.outcome for each in result.run.attempts], result.ready) == ([outcome], we_cancelled)


@pytest.mark.parametrize(
    ("accounted", "phase"),
    [("BOOT_FAIL", Phase.PENDING), ("RUNNING", Phase.QUEUED), ("CANCELLED", Phase.CANCELLED), (None, Phase.CANCELLED)],
)
def test_accounting_tells_a_nodes_cancel_from_a_persons(accounted, phase):
    run, queue_entry = submitted("PENDING"), QueueEntry("t1", None, "7", "CANCELLED", nodes="n4")
    seen = Observation(1, queue_entry, accounted and queue_entry._replace(state=accounted), records=Records())
    after = plan(run, resolve.policy(run.definition), seen, Prerequisites(), 1).run
    assert (after.phase, len(after.false_starts)) == (phase, accounted == "BOOT_FAIL")


def test_a_late_twin_that_holds_the_claim_is_adopted_and_the_other_cancelled():
    run = submitted("PENDING")
    twin = UntrackedJob(
        QueueEntry("t0", None, "6", "RUNNING"), run.submission._replace(token="t0", job_id="6"), revoked=False
    )
    result = step(run, 9, attempt(token="t0", job_id="6"), state="PENDING", untracked=(twin,))
    assert (result.run.submission.job_id, result.run.phase) == ("6", Phase.RUNNING)
    assert [
        (type(each), each.queue_entry.token if isinstance(each, Cancel) else each.token) for each in result.stops
    ] == [
        (Revoke, "t1"),
        (Cancel, "t1"),
    ]


def test_backoff_doubles_to_a_cap_and_survives_a_clock_that_jumps():
    run = submitted(restart={"errors": 99})
    policy = resolve.policy(run.definition)
    waits = [
        restarts.backoff(run._replace(attempts=tuple(attempt(n + 1, Outcome.ERROR) for n in range(count))), policy)
        for count in (1, 2, 3, 20)
    ]
    assert waits == [10, 20, 40, 600]
    assert step(run._replace(submission=None, not_before=1e9), 100).ready
    assert step(step(run, 1e9, attempt()).run, 100).run.submission.missing_since == 100
    assert step(step(run, 0, attempt(), state="RUNNING").run, 1e9).run.submission  # a jump forward is still one answer


def test_bad_nodes_are_avoided_for_a_while_and_up_to_a_bound():
    strikes = {f"n{number}": [0, number] for number in range(20)} | {"once": [5]}
    assert len(nodes.avoided(strikes, 100)) == 8 and "once" not in nodes.avoided(strikes, 100)
    assert nodes.avoided(strikes, 3601) == {}


def test_a_new_optional_field_changes_no_stored_run():
    run = step(submitted(), 1, attempt(1, Outcome.PREEMPTED), state="PENDING", restarts=1).run
    stored = encode(run)
    assert "held" not in stored and decode(Run, {**stored, "from_a_later_release": 1}) == run
    assert run.definition.work == "01f8dd5ab097ada1ad5d"  # a run's id depends on this, so it must never change


@pytest.mark.parametrize("is_strange", [True, False])
def test_an_error_that_we_do_not_know_is_not_retried_for_ever(is_strange):
    run = submitted("PENDING", restart={"nodeFailures": 0})
    run = run._replace(submission=run.submission._replace(job_id="", reason="no", is_strange=is_strange))
    result = step(step(run, 0).run, 30)
    assert (result.run.phase is Phase.FAILED, result.ready, len(result.revocations)) == (is_strange, not is_strange, 1)


def test_stopping_a_program_on_a_node_marked_down_does_not_change_the_cause():
    run = step(submitted(), 9, attempt(), state="NODE_FAIL").run
    assert step(run, 10, attempt(1, Outcome.STOPPED)).run.attempts[0].outcome is Outcome.NODE_FAILURE


@pytest.mark.parametrize(
    ("state", "phase"), [("CANCELLED", "Cancelled"), ("COMPLETED", "Pending"), ("FAILED", "Pending")]
)
def test_a_runners_guess_of_cancelled_needs_slurms_word(state, phase):
    guess = attempt(1, Outcome.CANCELLED, warned=Outcome.CANCELLED)
    assert step(submitted(), 9, guess, state=state).run.phase == phase


def test_a_job_that_slurm_starts_a_second_time_takes_over():
    def way(mine):
        return decide_claim([attempt(2)], mine, Entry("a-1", "a"), Policy())

    assert way(attempt(2)) is way(attempt(3)) is ClaimDecision.TAKE_OVER
    assert way(attempt(1)) is way(attempt(2, job_id="8")) is ClaimDecision.CHECK_SCHEDULER


def test_a_person_cancels_what_ctl_was_about_to_stop():
    run = step(submitted(), 0, attempt(), state="RUNNING").run
    stopping = step(run.edited(suspended=True), 1, state="RUNNING").run
    assert step(stopping, 2, attempt(1, Outcome.CANCELLED), state="CANCELLED").run.phase is Phase.CANCELLED


def test_a_submission_is_replaced_only_when_it_is_seen_waiting():
    run = submitted("PENDING").edited(definition=submitted(resources={"nodes": 2}).definition)
    assert step(run, 1, answered=False).stops == step(run, 1).stops == ()
    assert [type(each) for each in step(run, 1, state="PENDING").stops] == [Revoke, Cancel]


@pytest.mark.parametrize(("twin_ran", "phase"), [(False, "Cancelled"), (True, "Pending")])
def test_a_waiting_task_that_leaves_its_array_was_cancelled_unless_a_twin_ran(twin_ran, phase):
    records = [attempt(1, Outcome.TIME_LIMIT, job_id="6")] * twin_ran
    run = step(submitted("PENDING"), 0, *records, array_known=True).run
    assert step(run, 30, array_known=True).run.phase == phase


def test_an_empty_queue_is_doubted_even_when_accounting_lacks_a_task():
    run = step(submitted("PENDING"), 0, never_ran=True, was_watched=False).run
    run = step(run, 30, never_ran=True).run
    assert run.phase is Phase.QUEUED
    assert step(run, 121, never_ran=True).run.phase is Phase.CANCELLED


def test_a_cancelled_run_is_watched_until_its_twins_attempt_has_ended():
    twins = attempt(token="t0", job_id="6")
    run = step(submitted("PENDING"), 0, twins, state="CANCELLED").run
    assert run.phase is Phase.CANCELLED and run.is_active
    run = step(run, 1, twins).run
    ended = Observation(2, QueueEntry("t0", None, "6", "COMPLETED"), records=Records((twins,)))  # its record is late
    run = plan(run, resolve.policy(run.definition), ended, Prerequisites(), 2).run
    assert run.is_active
    run = step(run, 60, twins._replace(outcome=Outcome.SUCCEEDED, end_time=5)).run
    assert run.phase is Phase.SUCCEEDED and not run.is_active


def test_a_late_record_is_awaited_from_the_jobs_end_and_not_from_an_earlier_empty_answer():
    run = step(submitted(), 0, attempt()).run
    run = step(run, 400, attempt(), state="COMPLETED").run
    assert run.open_attempt and run.reason == "AwaitingRecord"
    assert step(run, 521, attempt(), state="COMPLETED").run.attempts[-1].outcome is Outcome.LOST


def test_a_submission_in_doubt_is_revoked_when_another_job_has_finished_the_run():
    run = submitted("PENDING")
    run = run._replace(submission=run.submission._replace(job_id="", after=1))
    run = step(run, 0, attempt(1, Outcome.SUCCEEDED, token="t0", job_id="6")).run
    result = step(run, 60)
    assert (result.run.phase, result.run.submission) == (Phase.SUCCEEDED, None)
    assert [each.token for each in result.revocations] == ["t1"]


def test_a_job_that_slurm_keeps_running_after_its_success_is_cancelled():
    run = step(submitted(), 1, attempt(1, Outcome.SUCCEEDED), state="RUNNING").run
    assert step(run, 100, state="RUNNING").stops == ()
    later = step(run, 200, state="RUNNING")
    assert [type(each) for each in later.stops] == [Revoke, Cancel]
    assert step(later.run, 201, state="CANCELLED").run.phase is Phase.SUCCEEDED


def test_a_task_that_left_its_array_while_nobody_looked_is_not_taken_for_cancelled():
    run = step(submitted("PENDING"), 0, array_known=True, was_watched=False).run
    assert step(run, 30, array_known=True).run.phase is Phase.PENDING


@pytest.mark.parametrize("errors", [0, 1, 2, 3, "unlimited"])
@pytest.mark.parametrize("backoff", ["10s", "31s", "90s"])
def test_apply_foresees_when_errors_will_leave_a_run_to_the_controller(errors, backoff):
    policy = resolve.policy(submitted(restart={"errors": errors, "backoff": backoff}).definition)
    crashes = [attempt(number, Outcome.ERROR, failed_node="n1") for number in range(1, 6)]
    histories = [crashes[:count] for count in range(1, 6) if not budget.verdict(crashes[:count], policy)]
    steps = {
        next_step.decide(each, Entry("a-1", "a"), policy, may_requeue=True, seconds_left=1e6) for each in histories
    }
    assert budget.may_leave_after_errors(policy) == (next_step.NextStep.EXIT in steps)


@pytest.mark.parametrize(
    ("ended", "seen", "kind"),
    [
        (attempt(1, Outcome.PREEMPTED), {"state": "PENDING", "restarts": 1, "reason": "BeginTime"}, "restarting"),
        (attempt(1, Outcome.PREEMPTED), {"state": "PENDING", "restarts": 1, "reason": "Resources"}, "queueing"),
        (attempt(1, Outcome.PREEMPTED), {"state": "COMPLETING"}, "restarting"),
        (attempt(1, Outcome.ERROR, restarts_in_place=True), {"state": "RUNNING"}, "restarting"),
        (attempt(1, Outcome.ERROR), {"state": "FAILED"}, "restarting"),
    ],
)
def test_a_wait_that_is_under_way_counts_as_what_it_is(ended, seen, kind):
    run = step(submitted(restart={"errors": 1}), 6, ended._replace(start_time=1), **seen).run
    assert costs.time_split(run, 65) == {"training": 4, "redone": 0, "restarting": 0, "queueing": 1} | {
        kind: 60 + (kind == "queueing")
    }


@pytest.mark.parametrize(
    ("argument", "tasks", "cpus"),
    [
        ("--nice=5", 0, 2),
        ("--cpus-per-task=4", 2, 0),
        ("--gpus-per-task=1", 2, 0),
        ("--mincpus=1", 2, 0),
        ("-c4", 2, 0),
    ],
)
def test_a_range_keeps_its_tasks_where_the_users_arguments_count_by_them(argument, tasks, cpus):
    resources = {"nodes": {"min": 1, "max": 4}, "tasksPerNode": 2}
    request = submitted(launcher="srun", resources=resources, slurm={"sbatchArgs": [argument]}).request
    assert (request.tasks_per_node, request.min_cpus) == (tasks, cpus)
