import pytest

from controller.model.definition import Target
from controller.model.queue import Sighting
from controller.plan.lull import Lull
from controller.runner.codec import decode, encode

SLURM, POOL = Target("slurm"), Target("pool", "/spool")
JOB = Sighting("t1", None, "7", "PENDING")


@pytest.mark.parametrize("field", Sighting._fields)
def test_any_news_of_a_job_ends_a_lull_except_its_estimated_start(field):
    lasts = Lull.of(1, {SLURM: [JOB]}) == Lull.of(1, {SLURM: [JOB._replace(**{field: 99})]})
    assert lasts == (field == "start_time")


@pytest.mark.parametrize("queues", [{}, {SLURM: [JOB]}, {SLURM: [], POOL: []}, {SLURM: [], POOL: [JOB]}])
def test_so_does_a_scheduler_that_is_silent_or_has_other_jobs(queues):
    assert Lull.of(1, queues) != Lull.of(1, {SLURM: [JOB], POOL: []})


def test_a_stored_lull_is_the_same_lull():
    assert decode(Lull, encode(Lull.of(1, {SLURM: [JOB], POOL: []}))) == Lull.of(1, {POOL: [], SLURM: [JOB]})
