"""The pipeline in docs/, from one push."""

import json

import pytest

from tests.support import EXAMPLES


@pytest.mark.long
@pytest.mark.parametrize("cluster", ["netfs"], indirect=True)
def test_a_pushed_pipeline_through_a_preemption_an_edit_and_an_export(on_slurm, cluster, tmp_path):
    project, text = on_slurm, (EXAMPLES / "pipeline/pipeline.yaml").read_text()
    project.write("specs/pipeline.yaml", text)
    # The training waits at a step for the test, which could otherwise miss it on a busy machine.
    pause = f"while step == 20 and not warnings and not os.path.exists('{project.gate}'): time.sleep(0.1)\n        "
    project.write("steps.py", (EXAMPLES / "pipeline/steps.py").read_text().replace("time.sleep(0.2)", pause + "pass"))
    project.profile("default", defaults={"slurm": {"partition": "requeue"}})
    project.commit()
    project.ctl("git", "init", project.state / "remote.git")
    project.serve()
    project.git("push", project.state / "remote.git", "main")
    project.until(lambda: [run.phase for run in project.trials("evaluate")] == ["Succeeded"])

    cluster.preempt()
    project.until(lambda: project.stored("train").attempts[0].outcome)
    project.gate.touch()
    project.ctl("wait", "--timeout", "240")
    assert project.outcomes("train") == ["Preempted", "Succeeded"]
    assert project.ctl("logs", "report").stdout == "step-60.json is best, with an error of 0.0054\n"
    evaluated = [run.point["checkpoint"].rpartition("/")[2] for run in project.trials("evaluate")]
    assert evaluated == [f"step-{step}.json" for step in (15, 20, 30, 45, 60)]
    assert [(run.phase, run.last_number) for run in project.trials("evaluate")] == [("Succeeded", 1)] * 5
    assert "pushing" in project.ctl("events", "train").stdout

    def runs():
        return {run.id for sweep in ("", "tune", "evaluate") for run in project.store().runs.of_sweep(sweep)}

    before, loss = runs(), project.status("train")["metrics"]["loss"]
    project.ctl("export", "train", project.path / "state/exported")
    project.write("specs/pipeline.yaml", text.replace("slope: 3", "slope: 6"))
    assert "job/report would be rerun" in project.ctl("diff", "specs", code=1).stderr
    project.commit()
    project.git("push", project.state / "remote.git", "main")
    project.ctl("wait", "--timeout", "240")
    assert before & runs() == {project.stored("baseline").id}
    assert project.ctl("logs", "report").stdout == "step-60.json is best, with an error of 0.0108\n"
    assert not any(each["status"]["stale"] for each in project.get()["items"])

    empty = ("--state", project.path / "state/empty")
    project.ctl("apply", project.path / "state/exported", "--wait", *empty)
    assert json.loads(project.ctl("get", "train", "-o", "json", *empty).stdout)["status"]["metrics"]["loss"] == loss
