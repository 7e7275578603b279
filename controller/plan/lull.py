"""Knowing that a pass has nothing to plan, without reading a single run."""

import functools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from controller import __version__
from controller.model.definition import Target, digest
from controller.model.queue import Sighting


class Lull(NamedTuple):
    """A pass found nothing to plan. While these stay the same, so will the next, in whichever process it is made."""

    revision: int
    targets: tuple[Target, ...]
    answers: str
    version: str  # another ctl may plan otherwise

    @classmethod
    def of(cls, revision: int, queues: Mapping[Target, Sequence[Sighting]]) -> "Lull":
        targets = tuple(sorted(queues))
        return cls(revision, targets, _digest(tuple(tuple(queues[each]) for each in targets)), __version__)


@functools.lru_cache(maxsize=1)
def _digest(queues: tuple[tuple[Sighting, ...], ...]) -> str:
    """Less the estimated start, which backfill moves all the time and no plan depends on."""
    return digest([[job[:-1] for job in queue] for queue in queues])
