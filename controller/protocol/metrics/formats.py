"""From the text of JSON, CSV and log lines to records of named values. These are pure functions."""

import ast
import csv
import functools
import json
import math
import re
from collections.abc import Iterator
from typing import Any, Optional, Union

# A finite number, or else text. A value that has diverged is always one of NON_NUMBERS.
Value = Union[float, str]
Record = dict[str, Value]

NON_NUMBERS = ("NaN", "Infinity", "-Infinity")

_NON_NUMBER = r"[-+]?(?:\.?(?:nan(?:\(ind\))?|inf(?:inity)?)|1\.#(?:inf|ind|qnan)\d*|none|null|n/?a)(?!\w)"
_WRAPPED = re.compile(r"(?:tensor|[aA]rray|np\.float\d+)\(\[?([^,()\]]+)[^()]*\)")
_STRING_OR_NON_NUMBER = re.compile(
    rf"""("(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')|(?<![\w.])({_NON_NUMBER})""", re.IGNORECASE
)
# The parts of a regular expression that matter for finding where its capturing groups open.
_PATTERN_PART = re.compile(r"\\.|\[\^?\]?(?:\\.|[^\]\\])*\]|(\((?:\?P<\w+>|(?!\?)))")


def value_of(given: Any) -> Value:
    """Return a number where the program meant one, however it spelled it, and else a short text."""
    if type(given) in (int, float) and abs(given) < 1e308:
        return given  # type: ignore[no-any-return]
    spelled = _WRAPPED.sub(r"\1", str(given).strip())
    if re.fullmatch(_NON_NUMBER, spelled, re.IGNORECASE) or not spelled:
        return "NaN" if "inf" not in spelled.lower() else "-Infinity" if spelled.startswith("-") else "Infinity"
    try:
        number = float(spelled)
    except ValueError:
        return spelled[:40]
    if not math.isfinite(number):
        return "Infinity" if number > 0 else "-Infinity"
    return int(spelled) if re.fullmatch(r"-?[0-9]{1,15}", spelled) else number


def from_json(text: str) -> list[Record]:
    """Return the record in a JSON object, or in a dict as Python prints it; or those in a list of them."""
    data = _parsed(text)
    return [dict(_flattened(each)) for each in (data if isinstance(data, list) else [data]) if isinstance(each, dict)]


def from_json_lines(text: str) -> list[Record]:
    return [record for line in text.splitlines() if line.startswith("{") for record in from_json(line)]


def from_csv(head: str, text: str) -> list[Record]:
    """Return a record for each row of some text, given the start of its file, which holds the header.

    An empty cell is a value that was not logged, as in Lightning's sparse files.
    """
    header = next(_csv_lines(head), "")
    lines = (line for line in _csv_lines(text) if line != header)  # a program may write it again when it restarts
    names, *rows = csv.reader([header, *lines], delimiter=max(",;\t", key=header.count), skipinitialspace=True)
    records = ({name.strip(): value_of(cell) for name, cell in zip(names, row) if cell.strip()} for row in rows)
    return list(filter(None, records))


def _csv_lines(text: str) -> Iterator[str]:
    lines = text.replace("\0", "").splitlines()
    return (each for each in lines if each.strip() and not each.startswith(("#", "sep=")) and len(each) < 1 << 17)


def from_log(pattern: str, text: str) -> list[Record]:
    """Return a record for each match: its named groups, or if it has none, the dict that it spans."""
    found = list(log_matches(pattern, text))
    if found and not found[0].re.groupindex:
        return [record for match in found for record in from_json(match[0])]
    return [{name: value_of(group) for name, group in match.groupdict().items() if group} for match in found]


def log_matches(pattern: str, text: str) -> "Iterator[re.Match[str]]":
    """Yield the matches, letting each group match `nan` and its kin too.

    A pattern for digits would otherwise pass over the lines of a training that has diverged.
    """
    return _tolerant(pattern).finditer(re.sub(r"\r\n?", "\n", text))


@functools.lru_cache(maxsize=16)
def _tolerant(pattern: str) -> "re.Pattern[str]":
    either = _PATTERN_PART.sub(lambda part: part[0] + (f"(?i:(?<![a-z]){_NON_NUMBER})|" if part[1] else ""), pattern)
    try:
        return re.compile(either, re.MULTILINE)
    except re.error:  # a group inside a look-behind, whose width must be fixed
        return re.compile(pattern, re.MULTILINE)


def _parsed(text: str) -> Optional[Any]:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        quoted = _STRING_OR_NON_NUMBER.sub(lambda match: match[1] or f'"{match[2]}"', _WRAPPED.sub(r"\1", text))
    for parse in (json.loads, ast.literal_eval):
        try:
            return parse(quoted)
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
    return None


def _flattened(data: dict[Any, Any], prefix: str = "") -> Iterator[tuple[str, Value]]:
    for key, item in data.items():
        if isinstance(item, dict):
            yield from _flattened(item, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value_of(item)
