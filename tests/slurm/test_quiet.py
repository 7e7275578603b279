"""A pass with nothing to plan reads no run, and misses no change."""

import asyncio

import pytest

from controller.protocol.phases import Phase
from controller.reconcile.loop import Controller
from controller.reconcile.passes import Pass

HELD = {"sbatchArgs": ["--hold"]}


@pytest.fixture
def plans(on_slurm, monkeypatch):
    """Makes one pass of a controller that has come to rest, and returns whether it went through the runs."""
    on_slurm.job("train", command=["true"], slurm=HELD)
    on_slurm.sweep("s", template={"command": ["echo", "${{ params.x }}"], "slurm": HELD}, grid={"x": [1, 2, 3]})
    on_slurm.apply()
    controller, work, calls = Controller(on_slurm.store()), Pass._work, []
    monkeypatch.setattr(Pass, "_work", lambda self: calls.append(1) or work(self))

    def one_pass():
        calls.clear()
        assert asyncio.run(controller.try_pass()) is None
        assert controller.summary.is_busy and not controller.summary.failures
        return bool(calls)

    on_slurm.until(lambda: not one_pass())
    return one_pass


def test_it_asks_once_and_rewrites_nothing(on_slurm, plans, cluster):
    revision, queries = on_slurm.store().revision, cluster.calls(r"REQUEST_JOB_\w*INFO\w*")
    assert not plans()
    assert (on_slurm.store().revision, cluster.calls(r"REQUEST_JOB_\w*INFO\w*")) == (revision, queries + 1)


def test_a_change_in_the_queue_ends_it(on_slurm, plans, cluster):
    cluster.run("scancel", on_slurm.stored("train").job_id)
    assert plans()
    assert on_slurm.stored("train").phase is Phase.CANCELLED


def test_a_change_in_the_store_ends_it(on_slurm, plans, cluster):
    on_slurm.store().save([run.edited(suspended=True) for run in on_slurm.trials("s")])
    assert plans()
    on_slurm.until(lambda: cluster.queue() == [on_slurm.stored("train").job_id])


def test_a_runners_note_ends_it(on_slurm, plans):
    run = on_slurm.stored("train")
    on_slurm.write(f"{run.context.shared_dir.inbox}/{run.id}", "")
    assert plans()
