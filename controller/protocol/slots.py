"""Packing jobs into the CPU and GPU slots of some nodes. Pure."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, Optional


class Need(NamedTuple):
    nodes: int = 1
    cpus: int = 1  # on each node, as are the GPUs
    gpus: int = 0


class Slots(NamedTuple):
    """Some of one node's slots."""

    node: int
    cpus: int
    gpus: tuple[str, ...] = ()


def idle(capacity: Sequence[Slots], taken: Iterable[Slots]) -> list[Slots]:
    free = list(capacity)
    for used in taken:
        node = free[used.node]
        free[used.node] = Slots(used.node, node.cpus - used.cpus, tuple(g for g in node.gpus if g not in used.gpus))
    return free


def fit(need: Need, free: Sequence[Slots]) -> Optional[tuple[Slots, ...]]:
    """Return all the slots that a job needs, or None. They are on the fullest nodes, which keeps others whole."""
    able = [node for node in free if node.cpus >= need.cpus and len(node.gpus) >= need.gpus]
    chosen = sorted(able, key=lambda node: (len(node.gpus), node.cpus))[: need.nodes]
    if len(chosen) < need.nodes:
        return None
    return tuple(Slots(node.node, need.cpus, node.gpus[: need.gpus]) for node in sorted(chosen))


def reserve(need: Need, free: Sequence[Slots]) -> list[Slots]:
    """Return the idle slots to hold for a job that does not fit yet, on the nodes that are nearest to fitting it."""
    nearest = sorted(free, key=lambda node: (-min(len(node.gpus), need.gpus), -min(node.cpus, need.cpus)))
    return [Slots(node.node, min(node.cpus, need.cpus), node.gpus[: need.gpus]) for node in nearest[: need.nodes]]
