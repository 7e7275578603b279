"""Whom the warning reaches, and what apply and a failure say about common mistakes."""

import shlex
import sys

import pytest

from controller.node.launch import gpus
from controller.protocol.outcomes import error_line
from tests.support import PROGRAMS
from tests.support.project import worker

SPAWN = f"""
import multiprocessing, runpy
def train():
    runpy.run_path({str(PROGRAMS / "worker.py")!r})
if __name__ == "__main__":
    child = multiprocessing.get_context("spawn").Process(target=train)
    child.start()
    child.join()
"""
STUBBORN = f"import signal, subprocess; signal.signal(15, lambda *_: exit('hit')); subprocess.run({worker()!r})"
WAYS = {
    "make": ({"Makefile": f"all:\n\t{shlex.join(worker())}"}, ["make"], {}),
    "spawn": ({"spawn.py": SPAWN}, [sys.executable, "spawn.py"], {}),
    "accelerate": (
        {"accelerate/__init__.py": "", "accelerate/commands/launch.py": STUBBORN},
        [sys.executable, "-m", "accelerate.commands.launch"],
        {},
    ),
    "deepspeed": ({"deepspeed": STUBBORN}, [sys.executable, "deepspeed"], {}),
    "named outright": ({"mine.py": STUBBORN}, [sys.executable, "mine.py"], {"warnMatching": r"worker\.py"}),
}


def suspend_once_started(project):
    project.apply()
    project.started("a")
    project.ctl("suspend", "a")
    project.until_phase("a", "Suspended")


@pytest.mark.parametrize("way", WAYS)
def test_the_warning_reaches_the_process_that_trains(local, way):
    files, command, checkpoint = WAYS[way]
    for name, content in files.items():
        local.write(name, content)
    local.job("a", command=command, checkpoint=checkpoint)
    suspend_once_started(local)
    assert len(local.journal("a", "saved")) == 1 and local.status("a")["attempts"][0]["exitCode"] == 0


@pytest.mark.parametrize("ends", [False, True])
def test_with_a_checkpoint_block_later_lines_run_unless_the_script_is_to_end(local, ends):
    local.job("a", command=f"{shlex.join(worker('--save-seconds', 1))}\ntouch later", checkpoint={"endScript": ends})
    suspend_once_started(local)
    assert (len(local.journal("a", "saved")), (local.path / "later").exists()) == (1, not ends)


def test_python_output_is_not_held_back(local):
    local.job("a", command=[sys.executable, "-c", "import time; print('unflushed'); time.sleep(600)"])
    local.apply()
    local.until(lambda: local.ctl("logs", "a", code=None).stdout == "unflushed\n")


def test_apply_points_out_likely_mistakes(local):
    local.job("copies", command=["python", "x.py"], resources={"tasksPerNode": 4}, suspend=True)
    local.job(
        "workers", command=["x.py"], launcher="torchrun", resources={"tasksPerNode": 1, "gpusPerNode": 8}, suspend=True
    )
    local.sweep("s", template={"command": "echo ${{ params.lr }}"}, grid={"lr": {"min": 0, "max": 1}}, suspend=True)
    said = local.apply("--dry-run").stderr
    assert "only one copy will run" in said and "one worker for 8 GPUs" in said and "grid.lr is one value" in said
    local.write("specs/x.py", "")
    assert "x.py is not in the project root" in (error := local.apply(code=1).stderr) and "workingDir: specs" in error


def test_several_scripts_import_at_once(local):
    scripts = [
        local.write(f"{name}.sh", "#!/bin/bash -O extglob\n#SBATCH -a 1,5,6\necho $1 @(a|b).sh\n") for name in "ab"
    ]
    local.write("specs/both.yaml", local.ctl("import", *scripts, "--", "--flag").stdout)
    local.apply("--wait")
    assert [run.point["index"] for run in local.trials("b")] == [1, 5, 6]
    assert local.ctl("logs", local.trials("a")[0].job).stdout == "--flag a.sh b.sh\n"


def test_hydras_hint_does_not_hide_the_exception():
    assert (
        error_line(["KeyError: 'lr'", "Set the environment variable HYDRA_FULL_ERROR=1 for a complete stack trace."])
        == "KeyError: 'lr'"
    )


def test_a_pools_slots_name_the_right_gpus_of_every_vendor():
    migs = [f"MIG-{number:036}" for number in range(56)]
    assert gpus.select("55", {"CUDA_VISIBLE_DEVICES": ",".join(migs)}, is_amd=False) == {
        "CUDA_VISIBLE_DEVICES": migs[55]
    }
    assert gpus.select("1", {"ZE_AFFINITY_MASK": "4,5"}, is_amd=False)["ZE_AFFINITY_MASK"] == "5"
    both = dict.fromkeys(("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"), "4,5,6")
    assert gpus.select("1,2", both, is_amd=True) == {"CUDA_VISIBLE_DEVICES": "0,1", "ROCR_VISIBLE_DEVICES": "5,6"}
