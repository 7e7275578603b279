"""The public Python API."""

import asyncio
import math
import os

import pytest

from controller import Client, CtlError
from tests.support.project import manifest

PROGRAM = """\
import argparse, pathlib, threading
def get_parser():
    parser = argparse.ArgumentParser()
    parser.add_argument("--lr", type=float, default=0.1)
    parser.add_argument("--out-dir", type=pathlib.Path, default="out")
    return parser
def fit(args):
    return vars(args)
def unsaveable():
    return threading.Lock()
"""


@pytest.fixture
def ctl(local, monkeypatch):
    monkeypatch.setattr(os, "environ", local.env)
    monkeypatch.chdir(local.path)
    return Client(local.state)


def test_apply_wait_and_read_inside_an_event_loop(local, ctl):
    script = (
        'echo hello; echo "{\\"step\\": 1, \\"loss\\": ${{ params.x }}, \\"odd\\": NaN}" >$CTL_RUN_DIR/metrics.json'
    )
    local.job("train", command=script, params={"x": 2})
    sweep = manifest(
        "Sweep", "tune", {"template": {"command": script}, "grid": {"x": [3, 1e-4]}, "objective": {"metric": "loss"}}
    )

    async def notebook():
        assert [each.action for each in ctl.apply("specs", sweep)] == ["created", "created"]
        return ctl.wait("train", timeout=120), ctl.wait("tune")

    job, tune = asyncio.run(notebook())
    assert (job.status.phase, job.status.run_dir, job.status.attempts[0].exit_code) == (
        "Succeeded",
        str(local.folder("train")),
        0,
    )
    assert tune.status.best.params == {"x": 1e-4} and [row["params.x"] for row in ctl.results("tune")] == [1e-4, 3]
    assert ctl.logs("train") == "hello\n" and math.isnan(ctl.metrics("train")[0]["odd"])
    assert [each.name for each in ctl.list(where={"params.x": 2})] == ["train"]
    ctl.rerun("train")
    assert [each["current"] for each in ctl.history("train")] == [True, False]
    ctl.delete("train", "tune")
    assert ctl.list() == []


def test_errors_are_the_commands(local, ctl):
    local.job("bad", command="exit 3")
    local.resumable("long")
    ctl.apply("specs")
    for call, said in (
        (lambda: ctl.wait("bad"), "job/bad is Failed: exited with code 3"),
        (lambda: ctl.wait("long", timeout=0.1), "timed out"),
        (lambda: ctl.get("lonk"), "did you mean long?"),
        (lambda: ctl.apply({"kind": "Job"}), "metadata: is required"),
        (lambda: ctl.apply({"kind": {1}}), "only what YAML can"),
        (lambda: ctl.result("bad"), "only a `python:` Job"),
    ):
        with pytest.raises(CtlError, match=said.replace("?", r"\?")):
            call()


def test_a_return_value_and_defaults_from_the_programs_parser(local, ctl):
    local.write("program.py", PROGRAM)
    local.job("fit", python={"callable": "program:fit", "parser": "program:get_parser", "args": {"lr": "1e-3"}})
    local.job("lock", python={"callable": "program:unsaveable"})
    local.job("typo", python={"callable": "program:fit", "parser": "program:get_parser", "args": {"rl": 1}})
    ctl.apply("specs")
    ctl.wait("fit"), ctl.wait("lock")
    assert ctl.result("fit") == {"lr": 1e-3, "out_dir": type(local.path)("out")}
    with pytest.raises(CtlError, match="could not be saved"):
        ctl.result("lock")
    with pytest.raises(CtlError, match=r"python\.args has rl"):
        ctl.wait("typo")
