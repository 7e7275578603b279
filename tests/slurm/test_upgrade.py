"""State that each released commit left behind, with its jobs still queued and running under its own runner."""

import subprocess

import pytest

from tests.support import REPOSITORY, need
from tests.support.project import CHECKPOINT, worker

RELEASES = ["bfa8970", "e960543"]


@pytest.mark.long
@pytest.mark.parametrize("commit", RELEASES)
def test_a_releases_state_opens_whole(on_slurm, cluster, tmp_path, commit):
    archive = subprocess.run(["git", "-C", REPOSITORY, "archive", commit, "controller"], capture_output=True)
    need(archive.returncode == 0, "the repository's history")
    subprocess.run(["tar", "-x", "-C", tmp_path], input=archive.stdout, check=True)
    released = {"PYTHONPATH": str(tmp_path)}
    template = {"command": worker("--until", on_slurm.gate, "--tag", "${{ params.x }}"), "checkpoint": CHECKPOINT}
    on_slurm.job("done", command=["echo", "once"])
    on_slurm.job("later", command=["ls", "${{ after.done.dir }}"], after=["done"])
    on_slurm.job("queued", command=["true"], slurm={"sbatchArgs": ["--hold"]}, resources={"time": "5m"})
    on_slurm.resumable("running")
    on_slurm.sweep("pooled", template=template, grid={"x": [1]}, pool={"cpusPerNode": 2})
    on_slurm.apply(**released)
    on_slurm.ctl("wait", "done", "later", **released)
    on_slurm.until(lambda: len(list(on_slurm.state.glob("runs/*/journal"))) == 2)
    hook = on_slurm.ctl("git", "init", tmp_path / "remote.git", **released)
    line = (
        on_slurm.ctl("service", "install", "--cron", "--print", **released).stdout.splitlines()[1].split(maxsplit=5)[5]
    )
    before = {each["metadata"]["name"]: each["status"] for each in on_slurm.get("jobs", **released)["items"]}
    submitted = cluster.calls("REQUEST_SUBMIT_BATCH_JOB")

    assert {line.split()[1] for line in on_slurm.apply().stdout.splitlines()} == {"unchanged"}
    on_slurm.run("/bin/sh", "-c", line)
    after = {each["metadata"]["name"]: each["status"] for each in on_slurm.get("jobs")["items"]}
    assert [(each["runId"], each["slurmJobId"]) for each in after.values()] == [
        (each["runId"], each["slurmJobId"]) for each in before.values()
    ]
    assert cluster.calls("REQUEST_SUBMIT_BATCH_JOB") == submitted and not any(
        each.get("stale") for each in after.values()
    )

    # The old runners take orders from the new controller, and a new runner continues an old one's run.
    on_slurm.sweep("pooled", template=template, grid={"x": [1, 2]}, pool={"cpusPerNode": 2})
    on_slurm.resumable("running", restart={"errors": 1})
    on_slurm.apply()
    on_slurm.started(on_slurm.trials("pooled")[1].job)
    on_slurm.ctl("suspend", "running")
    on_slurm.until_phase("running", "Suspended")
    on_slurm.ctl("resume", "running")
    cluster.run("scontrol", "release", after["queued"]["slurmJobId"])
    on_slurm.finish()
    assert (on_slurm.outcomes("running"), on_slurm.outcomes("done")) == (["Stopped", "Succeeded"], ["Succeeded"])
    on_slurm.assert_nothing_redone("running")

    on_slurm.ctl("delete", "--all")
    on_slurm.commit()
    assert (
        "git remote add" in hook.stdout
        and "job/done created" in on_slurm.git("push", tmp_path / "remote.git", "main").stderr
    )
