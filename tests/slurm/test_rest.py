"""Against the real slurmrestd. The contract suite covers the rest."""

import json

from tests.support.project import worker


def test_preemption_an_expired_token_and_a_restarted_daemon_lose_nothing(on_rest, cluster):
    token = on_rest.write("token", cluster.run("scontrol", "token", "lifespan=600"))
    on_rest.profile("default", backend="rest", rest={"url": cluster.url, "tokenFile": str(token)})
    on_rest.resumable("train", slurm={"partition": "cancel"})
    on_rest.serve()
    on_rest.apply()
    on_rest.started("train")

    def failure():
        return on_rest.store().get("pass")["failure"]

    cluster.stop("slurmrestd")
    token.write_text(cluster.run("scontrol", "token", "lifespan=1"))
    on_rest.until(lambda: "cannot reach slurmrestd" in failure())
    cluster.start("slurmrestd")
    on_rest.until(lambda: failure().startswith("slurmrestd:"))  # with the expired token
    assert on_rest.status("train")["phase"] == "Running"
    cluster.preempt()
    token.write_text(cluster.run("scontrol", "token"))
    on_rest.until(lambda: not failure())
    on_rest.started("train", attempt=2)
    on_rest.finish()
    assert on_rest.outcomes("train") == ["Preempted", "Succeeded"]
    on_rest.assert_nothing_redone("train")


def test_every_field_arrives_as_it_does_through_sbatch(on_rest, cluster):
    resources = {"nodes": 2, "gpusPerNode": 2, "cpusPerTask": 3, "time": "9d", "memoryPerGpu": "1G"}
    slurm = {"partition": "cancel", "constraint": "volta32gb", "exclude": "n4", "exclusive": True, "comment": "a b"}
    slurm["mail"] = {"user": "me@example.com", "on": ["END", "FAIL"]}
    shown = {}
    for backend in ("rest", "slurm"):
        on_rest.job(backend, command=["true"], launcher="srun", resources=resources, slurm=slurm)
        on_rest.ctl("apply", "specs/profile-default.yaml", f"specs/{backend}.yaml", CTL_BACKEND=backend)
        job = cluster.run("scontrol", "show", "job", on_rest.status(backend)["slurmJobId"])
        words = job.replace("NumNodes=2-2", "NumNodes=2").split()  # as the scheduler rewrites it at its first look
        keys = (
            "NumNodes NumTasks CPUs/Task TimeLimit MemPerTres TresPerNode Partition Features ExcNodeList "
            "OverSubscribe Comment MailUser MailType Requeue"
        )
        shown[backend] = {word for word in words if word.partition("=")[0] in keys.split()}
    assert shown["rest"] == shown["slurm"] and len(shown["rest"]) == 14


def test_a_field_that_rest_cannot_carry_is_refused_by_name(on_rest, cluster):
    on_rest.job("a", command=["true"], slurm={"sbatchArgs": ["--nice=5"]})
    assert "spec.slurm.sbatchArgs: slurmrestd cannot carry" in on_rest.apply(code=1).stderr
    on_rest.job("a", command=["true"], slurm={"network": "sharp"})
    if cluster.version < (23, 11):
        assert "v0.0.38 cannot carry slurm.network" in on_rest.apply(code=1).stderr
    else:
        on_rest.apply()
        assert "Network=sharp" in cluster.run("scontrol", "show", "job", on_rest.status("a")["slurmJobId"])


def test_tasks_beyond_the_end_of_a_shortened_list_are_not_taken_for_lost(on_rest, cluster):
    template = {"command": worker("--tag", "${{ params.x }}"), "resources": {"time": "9d"}}
    on_rest.sweep("s", template=template, grid={"x": list(range(200))})
    on_rest.apply()
    on_rest.sweep("s", template=template, grid={"x": [x for x in range(200) if x % 3]})
    on_rest.apply()
    on_rest.ctl("reconcile")
    assert len(cluster.queue()) == 133
    assert not any(run.submission.missing_since for run in on_rest.trials("s"))
    assert json.loads(on_rest.ctl("get", "s", "-o", "json").stdout)["status"]["trials"]["Queued"] == 133
    on_rest.ctl("delete", "s")
    assert cluster.queue() == []
