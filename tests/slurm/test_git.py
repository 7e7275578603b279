"""Real `git push`, and `ctl serve --git`, on real Slurm."""

import shlex

import pytest

from tests.support.project import CHECKPOINT, worker


class Pushing:
    def __init__(self, project):
        self.project, self.remote = project, project.path.parent / "remote.git"
        assert "git remote add cluster" in project.ctl("git", "init", self.remote).stdout

    def publish(self, *options, good=True):
        """What the user is told. The hook is left with almost no environment, as over ssh."""
        self.project.commit()
        receive = "env -i PATH=/usr/bin:/bin git-receive-pack"
        return self.project.git(
            "push", "--force", f"--receive-pack={receive}", *options, self.remote, "main", code=0 if good else 1
        ).stderr


class Pulling:
    def __init__(self, project):
        self.project, self.remote = project, project.path.parent / "remote.git"
        project.git("init", "--bare", self.remote)
        project.serve("--git", self.remote)

    def source(self):
        return next(iter(self.project.get("sources")["items"]), {}).get("status", {})

    def publish(self, good=True):
        commit, log = self.project.commit(), self.project.path / "ctl.log"
        before = len(log.read_text())
        self.project.git("push", "--force", self.remote, "main")
        self.project.until(lambda: self.source().get("tried") == commit)
        assert (self.source()["applied"] == commit) == good
        return self.source()["error"] or log.read_text()[before:]


@pytest.mark.parametrize("way", [Pushing, Pulling])
def test_specs_and_code_travel_together(on_slurm, cluster, way):
    on_slurm.env["SAVED"] = "at the start"
    git = way(on_slurm)
    on_slurm.write("hello.sh", 'echo "first version, $SAVED"')
    on_slurm.job("hello", command=["bash", "hello.sh"])
    on_slurm.resumable("train")
    assert "job/hello created" in git.publish()
    commit = on_slurm.git("rev-parse", "HEAD").stdout.strip()
    on_slurm.ctl("wait", "hello")
    assert on_slurm.ctl("logs", "hello").stdout == "first version, at the start\n"
    on_slurm.started("train")

    # New code, a moved file and a rewritten history rerun nothing.
    on_slurm.write("hello.sh", "echo second version")
    (on_slurm.path / "specs/hello.yaml").rename(on_slurm.path / "specs/moved.yml")
    on_slurm.git("commit", "--amend", "-m", "rewritten")
    git.publish()
    assert (on_slurm.status("hello")["commit"], on_slurm.outcomes("hello")) == (commit, ["Succeeded"])

    on_slurm.write("specs/train.yaml", "kind: Job\nmetadata: {name: train}\nspec:\n  comand: [x]\n")
    assert 'specs/train.yaml:4: spec: unknown field "comand"; did you mean command?' in git.publish(good=False)
    assert on_slurm.until_phase("train", "Running")

    folder = on_slurm.folder("train")
    on_slurm.write("../by-hand.yaml", "kind: Job\nmetadata: {name: by-hand}\nspec: {command: ['true']}")
    on_slurm.ctl("apply", "../by-hand.yaml")
    (on_slurm.path / "specs/train.yaml").unlink()
    assert "job/train pruned" in git.publish()
    on_slurm.until(lambda: '"saved"' in (folder / "journal").read_text())

    (on_slurm.path / "specs/moved.yml").unlink()
    assert "allow-empty" in git.publish(good=False)
    assert on_slurm.ctl("get", "-o", "name").stdout == "job/by-hand\njob/hello\n"


def test_push_options_and_other_branches(on_slurm):
    git = Pushing(on_slurm)
    on_slurm.resumable("train")
    git.publish()
    on_slurm.started("train")
    on_slurm.resumable("train", "--tag", "edited")
    assert "git push -o restart" in git.publish(good=False)
    assert "job/" not in on_slurm.git("push", git.remote, "main:other").stderr
    assert "job/train configured" in git.publish("-o", "keep-run")
    on_slurm.until(lambda: on_slurm.journal("train", "saved"))
    on_slurm.finish()
    on_slurm.assert_nothing_redone("train")
    (on_slurm.path / "specs/train.yaml").unlink()
    assert "job/train pruned" in git.publish("-o", "allow-empty")


@pytest.mark.parametrize("way", [Pushing, Pulling])
def test_a_push_an_apply_and_the_service_at_once_make_no_twin(on_slurm, cluster, way):
    git = way(on_slurm)
    if way is Pushing:
        on_slurm.serve()
    spec = {"command": shlex.join(worker("--until", on_slurm.gate)) + ' "$@"', "checkpoint": CHECKPOINT}
    for number in range(4):
        on_slurm.job(f"pushed-{number}", **spec)
        on_slurm.write(f"mine/{number}.yaml", {"kind": "Job", "metadata": {"name": f"mine-{number}"}, "spec": spec})
    before = cluster.calls("REQUEST_SUBMIT_BATCH_JOB")
    others = [on_slurm.start("apply", "mine", log="other.log") for _ in range(2)] + [
        on_slurm.start("reconcile", log="other.log")
    ]
    git.publish()
    assert [each.wait() for each in others] == [0, 0, 0]
    on_slurm.finish()
    assert cluster.calls("REQUEST_SUBMIT_BATCH_JOB") - before == 8


def test_periodic_passes_alone_take_a_chain_to_its_end(on_slurm):
    on_slurm.job("a", command='echo a >"$CTL_RUN_DIR/out"')
    on_slurm.job("b", command="cat ${{ after.a.dir }}/out - <<<b >${{ run.dir }}/out", after=["a"])
    on_slurm.job("c", command=["cat", "${{ after.b.dir }}/out"], after=["b"])
    assert "job/b needs a controller" in on_slurm.apply().stderr
    line = on_slurm.ctl("service", "install", "--cron", "--print").stdout.splitlines()[1].split(maxsplit=5)[5]
    on_slurm.until(
        lambda: on_slurm.run("env", "-i", "/bin/sh", "-c", line, cwd="/") and on_slurm.stored("c").phase == "Succeeded"
    )
    assert on_slurm.ctl("logs", "c").stdout == "a\nb\n"
