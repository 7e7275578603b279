"""A pass with nothing to plan reads no run, and misses no change."""

import asyncio

import pytest

from controller.model.run import Phase
from controller.reconcile.loop import Controller

HELD = {"sbatchArgs": ["--hold"]}


def runs_read_by_a_new_controller(project):
    controller = Controller(project.store())
    assert asyncio.run(controller.try_pass()) is None
    assert controller.summary.is_busy and not controller.summary.failures
    return len(controller.cache.runs)


@pytest.fixture
def quiet(on_slurm):
    on_slurm.job("train", command=["true"], slurm=HELD)
    on_slurm.sweep("s", template={"command": ["echo", "${{ params.x }}"], "slurm": HELD}, grid={"x": [1, 2, 3]})
    on_slurm.apply()
    on_slurm.until(lambda: not runs_read_by_a_new_controller(on_slurm))
    return on_slurm


def test_it_asks_once_and_rewrites_nothing(quiet, cluster):
    revision, queries = quiet.store().revision, cluster.calls(r"REQUEST_JOB_\w*INFO\w*")
    assert runs_read_by_a_new_controller(quiet) == 0
    assert (quiet.store().revision, cluster.calls(r"REQUEST_JOB_\w*INFO\w*")) == (revision, queries + 1)


def test_a_change_in_the_queue_ends_it(quiet, cluster):
    cluster.run("scancel", quiet.stored("train").job_id)
    quiet.ctl("reconcile")
    assert quiet.stored("train").phase is Phase.CANCELLED


def test_a_change_in_the_store_ends_it(quiet, cluster):
    quiet.ctl("delete", "sweep/s")
    quiet.until(lambda: cluster.queue() == [quiet.stored("train").job_id])


def test_a_runners_note_ends_it(quiet):
    run = quiet.stored("train")
    quiet.write(f"{run.context.shared_dir.inbox}/{run.id}", "")
    assert runs_read_by_a_new_controller(quiet) == 4
