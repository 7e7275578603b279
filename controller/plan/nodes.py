"""Avoiding, for a while, nodes that keep failing our starts."""

from controller.model.run import Run
from controller.protocol.records import ERRORS, Outcome

AVOID_SECONDS = 3600.0
MOST_AVOIDED = 8  # if more seem bad, the fault is not the nodes'
_STRIKES = 2
_EARLY_SECONDS = 300.0

Strikes = dict[str, list[float]]  # node to the times at which it failed us


def count_failures(strikes: Strikes, before: Run, after: Run, now: float) -> Strikes:
    blamed = [failure.node for failure in after.false_starts[len(before.false_starts) :]]
    cleared: tuple[str, ...] = ()
    already_ended = {attempt.number for attempt in before.attempts if attempt.outcome}
    for attempt in after.attempts if before.checked else ():
        if attempt.number in already_ended or attempt.outcome is None:
            continue
        early = (attempt.end_time or now) - attempt.start_time < _EARLY_SECONDS and not attempt.progressed
        if attempt.avoid_node:
            blamed += [attempt.failed_node or "".join(attempt.nodes[:1])] * _STRIKES
        elif attempt.outcome in ERRORS and early and not after.verdict:
            blamed.append(attempt.failed_node)
        elif attempt.outcome is Outcome.SUCCEEDED:
            cleared += attempt.nodes
    kept = {node: _recent(times, now) for node, times in strikes.items() if node not in cleared}
    for node in filter(None, blamed):
        kept[node] = [*kept.get(node, []), now][-_STRIKES:]
    return {node: times for node, times in kept.items() if times}


def avoided(strikes: Strikes, now: float) -> dict[str, float]:
    """Return each node with the time until which it is avoided."""
    bad = {node: times for node, times in strikes.items() if len(_recent(times, now)) >= _STRIKES}
    return {node: bad[node][0] + AVOID_SECONDS for node in sorted(bad, key=lambda node: -bad[node][-1])[:MOST_AVOIDED]}


def _recent(times: list[float], now: float) -> list[float]:
    return [time for time in times if abs(now - time) < AVOID_SECONDS]
