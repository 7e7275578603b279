"""Reading a trial's value from what it wrote."""

import json
import math
import re
from typing import Any

from controller.model.run import Score
from controller.model.spec.sweep import Objective
from controller.protocol.codec import Doc

METRICS_FILE = "metrics.json"


def from_log(objective: Objective, log: str) -> Score:
    """The last match counts: its first group, or all of it."""
    matches = list(re.finditer(objective.log_matches, log, re.MULTILINE))
    if not matches:
        return Score(objective.key, problem=f"nothing in its log matches {objective.log_matches}")
    return _score(objective, matches[-1][1 if matches[-1].re.groups else 0])


def from_metrics(objective: Objective, content: str | None) -> Score:
    """One JSON object, or one a line, of which the last that has the metric counts."""
    if content is None:
        return Score(objective.key, problem=f"it wrote no {METRICS_FILE}")
    content, name = content.removeprefix("\ufeff"), objective.metric
    whole = _parsed(content)
    lines = (_parsed(line) for line in reversed(content.splitlines()) if line.startswith("{"))
    keys: Doc = {}
    for document in filter(None, lines) if whole is None else [whole]:
        keys |= document
        if (value := _lookup(document, name)) is not None:
            return _score(objective, value)
    problem = (
        f'{METRICS_FILE} has no "{name}", only {", ".join(list(keys)[:8])}'
        if keys
        else f"{METRICS_FILE} is malformed, or over 1 MB"
    )
    return Score(objective.key, problem=problem)


def _parsed(text: str) -> Doc | None:
    try:
        document = json.loads(text)
    except (ValueError, RecursionError):
        return None
    return document if isinstance(document, dict) else None


def _lookup(document: Any, name: str) -> Any:
    if not isinstance(document, dict):
        return None
    head, dot, rest = name.partition(".")
    return document[name] if name in document else _lookup(document.get(head), rest) if dot else None


def _score(objective: Objective, value: Any) -> Score:
    name = objective.metric or "the value"
    try:
        number = float(str(value))
    except ValueError:
        return Score(objective.key, problem=f"{name} is not a number: {str(value)[:40]}")
    if not math.isfinite(number):
        return Score(objective.key, problem=f"{name} is {'NaN' if math.isnan(number) else 'infinite'}")
    return Score(objective.key, number)
