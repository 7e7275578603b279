"""`ctl submitit`: scripts that know nothing of ctl."""

import sys

import pytest

from tests.support import PROGRAMS

SURFACE = """\
import os, signal, sys, time, submitit
from submitit.core import utils
def add(a, b):
    print("adding", submitit.JobEnvironment().job_id)
    return a + b
def die():
    os.kill(os.getpid(), signal.SIGKILL) if submitit.JobEnvironment().global_rank else time.sleep(999)
executor = submitit.AutoExecutor("logs/%j")
executor.update_parameters(timeout_min=9, slurm_comment="a b", slurm_setup=["export MINE=set"])
executor.update_parameters(slurm_additional_parameters={"nice": 5})
os.environ["LATE"] = "late"
one = executor.submit(add, 1, b=2)
array = executor.map_array(add, [1, 2], [10, 20])
with executor.batch():
    command = submitit.helpers.CommandFunction(["printenv", "MINE", "LATE"], verbose=False)
    batch = [executor.submit(divmod, 1, 0), executor.submit(command)]
waiting = executor.submit(time.sleep, 999)
waiting.cancel()
assert one.result() == 3 and one.stdout() == f"adding {one.job_id}\\n" and one.paths.folder.name == one.job_id
assert one.job_id.isdecimal() and array[1].job_id.endswith("_1") and one.submission().kwargs == {"b": 2}
assert sorted(each.result() for each in submitit.helpers.as_completed(array, poll_frequency=0.2)) == [11, 22]
assert "ZeroDivisionError" in str(batch[0].exception()) and batch[0].state == "FAILED"
assert batch[1].result() == "set\\nlate"
assert isinstance(waiting.exception(), utils.UncompletedJobError) and waiting.state == "CANCELLED"
executor.update_parameters(tasks_per_node=2)
assert "rank 1 exited with code 137" in str(executor.submit(die).exception())
for wrong, said in (({"export": "NONE"}, "parameter export"), ({"partition": "nowhere"}, "partition")):
    executor.update_parameters(slurm_additional_parameters=wrong)
    try:
        sys.exit(f"{executor.submit(add, 1, 2)} was accepted")
    except utils.FailedSubmissionError as error:
        assert said in str(error), error
"""
HYDRA_APP = """\
import hydra
@hydra.main(version_base=None)
def main(config):
    open(f"out-{config.lr}", "w").write(str(hydra.core.hydra_config.HydraConfig.get().job.id))
main()
"""


@pytest.mark.parametrize("cluster", ["netfs"], indirect=True)
def test_submitits_public_surface(on_slurm):
    on_slurm.write("script.py", SURFACE)
    on_slurm.ctl("submitit", "--", sys.executable, "script.py")


def test_a_hydra_multirun(on_slurm):
    on_slurm.write("app.py", HYDRA_APP)
    overrides = ("-m", "hydra/launcher=submitit_slurm", "+lr=1,2")
    on_slurm.ctl("submitit", "--name", "lr", "--set", "resources.time=7m", "--", sys.executable, "app.py", *overrides)
    trials = on_slurm.trials("lr")
    assert [(on_slurm.path / f"out-{lr}").read_text() for lr in (1, 2)] == [run.job_id for run in trials]
    assert trials[0].request.time == 420


@pytest.mark.long
def test_a_trainer_outlives_its_script_a_preemption_and_a_death_with_no_warning(on_slurm, cluster):
    project = on_slurm
    project.profile("default", defaults={"slurm": {"partition": "requeue"}})
    project.apply()
    words = (
        "submitit",
        "--name",
        "detr",
        "--resume",
        "args.resume=checkpoint.pth",
        "--",
        sys.executable,
        PROGRAMS / "launch.py",
        project.path,
        project.gate,
    )

    def has_started(attempt):
        logs = project.stored("detr") and project.folder("detr").glob(f"logs/attempt-{attempt}*.log")
        return logs and sum("resumes from" in log.read_text() for log in logs) == 2

    launcher = project.start(*words)
    project.until(lambda: has_started(1))
    launcher.terminate()
    launcher.wait()
    cluster.preempt()
    project.until(lambda: has_started(2))
    node = project.status("detr")["attempts"][1]["nodes"][1]
    cluster.set_down(node)
    again = project.start(*words, log="again.log")
    project.until(lambda: has_started(3), 200)
    project.gate.touch()
    assert again.wait(120) == 0
    said = (project.path / "again.log").read_text()
    assert "job/detr attached" in said and "[0, 1] COMPLETED 3" in said
    assert project.ctl("logs", "detr").stdout == "rank 0 of 2 resumes from 'checkpoint.pth'\n"
    assert not list(project.path.glob("*_init")) and not list(project.folder("detr").glob(".ctl/init/*"))
