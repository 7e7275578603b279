"""A trial's value, from its metrics or its log."""

from controller.model.run import Score
from controller.model.spec.sweep import Objective
from controller.protocol.codec import Doc
from controller.protocol.metrics import formats


def from_log(objective: Objective, log: str) -> Score:
    """Return the score in the last match: its first group, or all of it."""
    matches = list(formats.log_matches(objective.log_matches, log))
    if not matches:
        return Score(objective.key, problem=f"nothing in its log matches {objective.log_matches}")
    return _score(objective, formats.value_of(matches[-1][1 if matches[-1].re.groups else 0]))


def from_metrics(objective: Objective, latest: Doc, source: str, *, is_there: bool) -> Score:
    """Return the score among a run's latest metrics. `source` says in words where they were read."""
    if objective.metric in latest:
        return _score(objective, latest[objective.metric])
    if not latest:
        return Score(objective.key, problem=f"{source} is malformed or empty" if is_there else f"it wrote no {source}")
    return Score(objective.key, problem=f'{source} has no "{objective.metric}", only {", ".join(list(latest)[:8])}')


def _score(objective: Objective, value: formats.Value) -> Score:
    if not isinstance(value, str):
        return Score(objective.key, float(value))
    fault = "NaN" if value == "NaN" else "infinite" if value in formats.NON_NUMBERS else f"not a number: {value}"
    return Score(objective.key, problem=f"{objective.metric or 'the value'} is {fault}")
