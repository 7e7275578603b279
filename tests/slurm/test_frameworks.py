"""The examples in docs/, with the real frameworks, preempted on real Slurm."""

import importlib.util
import json
import re
import shutil

import pytest
import yaml

from controller.reconcile import metrics
from tests.support import EXAMPLES, need

pytestmark = pytest.mark.long


def example(project, name, *more_arguments, rename=None, **spec):
    need(importlib.util.find_spec("torch"), "PyTorch")
    shutil.copytree(EXAMPLES, project.path / "docs/examples", dirs_exist_ok=True)
    job = yaml.safe_load((EXAMPLES / name).read_text())
    job["metadata"]["name"] = rename or job["metadata"]["name"]
    job["spec"] |= {"slurm": {"partition": "patient"}, **spec}
    job["spec"].get("command", []).extend(map(str, more_arguments))
    project.ctl("apply", project.write(f"specs/{job['metadata']['name']}.yaml", job))


def steps(project, name, attempt):
    log = project.folder(name) / f"logs/attempt-{attempt}.log"
    return list(map(int, re.findall(r"^step (\d+)", log.read_text(), re.M))) if log.exists() else []


def curve(project, name):
    rows = json.loads(project.ctl("metrics", name, "--metric", "loss", "-o", "json").stdout)["items"]
    return [row["step"] for row in rows]


def preempt_in_mid_training(project, cluster, name, attempt):
    project.until(lambda: len(steps(project, name, attempt)) >= 3, timeout=300)
    if project.stored(name).definition.spec.metrics:
        assert metrics.read(project.stored(name)).latest["loss"] > 0  # while it runs
    cluster.preempt()


def test_ddp_preempted_twice_ends_with_the_same_weights(on_slurm, cluster):
    example(on_slurm, "ddp/ddp.yaml")
    for attempt in (1, 2):
        preempt_in_mid_training(on_slurm, cluster, "ddp", attempt)
    on_slurm.ctl("wait")
    example(on_slurm, "ddp/ddp.yaml", "--pace", 0, rename="calm")
    on_slurm.ctl("wait")

    assert on_slurm.outcomes("ddp") == ["Preempted", "Preempted", "Succeeded"]
    assert [step for attempt in (1, 2, 3) for step in steps(on_slurm, "ddp", attempt)] == list(range(1, 301))
    compare = (
        "import sys, torch; a, b = (torch.load(p)['net'] for p in sys.argv[1:]); "
        "assert a and all(a[k].equal(b[k]) for k in a)"
    )
    on_slurm.run("python", "-c", compare, on_slurm.folder("ddp") / "final.pt", on_slurm.folder("calm") / "final.pt")
    assert not list(on_slurm.state.glob("runs/*/.ctl/init/*"))


def test_torchrun_workers_get_45_seconds_to_save(on_slurm, cluster):
    example(on_slurm, "ddp/torchrun.yaml", "--save-seconds", 45, "--steps", 100)
    preempt_in_mid_training(on_slurm, cluster, "ddp-torchrun", 1)
    on_slurm.ctl("wait")
    assert on_slurm.outcomes("ddp-torchrun") == ["Preempted", "Succeeded"]
    assert steps(on_slurm, "ddp-torchrun", 1) + steps(on_slurm, "ddp-torchrun", 2) == list(range(1, 101))


def test_a_two_node_submitit_trainer(on_slurm, cluster):
    example(on_slurm, "submitit/trainer.yaml")
    preempt_in_mid_training(on_slurm, cluster, "trainer", 1)
    on_slurm.ctl("wait")
    folder = on_slurm.folder("trainer")
    assert on_slurm.outcomes("trainer") == ["Preempted", "Succeeded"]
    assert steps(on_slurm, "trainer", 2)[0] > steps(on_slurm, "trainer", 1)[-1]
    assert "".join(log.read_text() for log in folder.glob("logs/*")).count("checkpoint() in") == 1
    assert "rank 1 of 2" in on_slurm.ctl("logs", "trainer", "--rank", 1).stdout
    assert [each.name for each in (folder / folder.name).iterdir()] == ["checkpoint.json"]  # its own init file has gone


# Its own requeue ends the grace and leaves it only KillWait. On a busy machine PyTorch takes over 5 s to exit.
@pytest.mark.parametrize("cluster", ["usual KillWait"], indirect=True)
def test_lightning_with_a_data_loader_worker(on_slurm, cluster):
    need(importlib.util.find_spec("lightning"), "PyTorch Lightning")
    example(on_slurm, "lightning/lightning.yaml")
    preempt_in_mid_training(on_slurm, cluster, "lightning", 1)
    on_slurm.ctl("wait")
    assert on_slurm.outcomes("lightning") == ["Preempted", "Succeeded"]
    # It saves from inside a step, and goes on for a moment until the requeue that it asked for ends it.
    until_the_save, _, after = on_slurm.ctl("logs", "lightning", "-p").stdout.partition("Handling auto-requeue")
    assert "Received SIGTERM" in after
    saved_in, resumed = int(re.findall(r"^step (\d+)", until_the_save, re.M)[-1]), steps(on_slurm, "lightning", 2)
    assert resumed[0] - saved_in in (0, 1) and resumed == list(range(resumed[0], 150))
    assert len(set(range(150)) - set(curve(on_slurm, "lightning"))) <= 1  # it may not log the step in which it saved
    assert on_slurm.status("lightning")["attempts"][0]["exitCode"] is not None  # it left; it was not killed


def test_a_hugging_face_trainer(on_slurm, cluster):
    need(importlib.util.find_spec("transformers") and importlib.util.find_spec("accelerate"), "Transformers")
    example(on_slurm, "huggingface/huggingface.yaml", env={"HF_HUB_OFFLINE": "1"})
    preempt_in_mid_training(on_slurm, cluster, "huggingface", 1)
    on_slurm.ctl("wait")
    assert on_slurm.outcomes("huggingface") == ["Preempted", "Succeeded"]
    assert steps(on_slurm, "huggingface", 1) + steps(on_slurm, "huggingface", 2) == list(range(1, 151))

    assert curve(on_slurm, "huggingface") == [step / 250 for step in range(1, 151)]  # in epochs
