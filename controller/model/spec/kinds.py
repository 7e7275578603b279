"""The kinds of value that fields take. Each is brought to one spelling, so that respelling it is no edit."""

import dataclasses
import re
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar
from urllib.parse import urlsplit

from controller.model import units
from controller.model.errors import suggestion
from controller.model.spec.fields import Block, Kind
from controller.protocol.requeue_hold import LONGEST_DELAY, SHORTEST_DELAY
from controller.protocol.values import PLACEHOLDER, is_as_typed, text, typed

T = TypeVar("T")
B = TypeVar("B", bound=Block)

_STRING = {"type": "string"}
_INTEGER = {"type": "integer", "minimum": 0}
_PLACEHOLDER = {"type": "string", "pattern": r"\$\{\{"}
_SCALAR = {"type": ["string", "number", "boolean"]}
_NAME = r"[a-z0-9]([a-z0-9-]*[a-z0-9])?"


class Webhook(NamedTuple):
    """Where notices go: an address, or the file that holds one."""

    url: str = ""
    file: str = ""


class NodeRange(NamedTuple):
    """How many nodes. Both ends are the same for a plain number, and 0 where none is given."""

    min: int = 0
    max: int = 0


class Dependency(NamedTuple):
    name: str
    on: str = "Succeeded"


def as_text(value: Any) -> str:
    if value is None:
        raise ValueError('is empty; write "" for empty text')
    if isinstance(value, list | dict) and not is_as_typed(value):
        # Written over several lines, it was meant as a list or a map, and quotes would not help.
        is_one_line = len(set(getattr(value, "lines", {}).values())) <= 1 and len(value) == 1
        remedy = "if it is text with a colon or brackets, put it in quotes" if is_one_line else "give a single value"
        raise ValueError(f"must be text, but is {'a list' if isinstance(value, list) else 'a map'}; {remedy}")
    return text(value)


def _or_placeholder(check: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda value: value if isinstance(value, str) and PLACEHOLDER.search(value) else check(value)


def _whole(least: int, *words: str) -> Callable[[Any], Any]:
    def check(value: Any) -> int | str:
        given = as_text(value).strip()
        if given.lower() in words:
            return given.lower()
        if not re.fullmatch(r"[0-9]{1,9}", given) or int(given) < least:
            raise ValueError(" or ".join([f'"{given}" must be a whole number from {least} up', *words]))
        return int(given)

    return check


def _duration(value: Any) -> str:
    return units.format_duration(units.parse_duration(as_text(value)))


def _time_limit(value: Any) -> str:
    seconds = units.parse_duration(as_text(value), bare_minutes=True)
    if seconds < 1:
        raise ValueError("must be more than zero; leave it out for the partition's default")
    return units.format_duration(seconds)


def _memory(value: Any) -> str:
    return units.format_memory(units.parse_memory(as_text(value)))


def _flag(value: Any) -> bool:
    given = as_text(value).lower()
    if given not in ("true", "false", "yes", "no"):
        raise ValueError(f'"{given}" must be true or false')
    return given in ("true", "yes")


def _number(value: Any) -> Any:
    if isinstance(typed(value), bool) or not isinstance(typed(value), int | float):
        raise ValueError(f'"{text(value)}" must be a number, like 5, 0.5 or 1e-4')
    return value


def _pattern(value: Any) -> str:
    try:
        return re.compile(as_text(value)).pattern
    except re.error as error:
        raise ValueError(f"is not a regular expression: {error}") from None


def _command(value: Any) -> Any:
    if isinstance(value, list) and None in value:
        raise ValueError(f"word {value.index(None) + 1} is empty or null; put it in quotes")
    command = [as_text(word) for word in value] if isinstance(value, list) else as_text(value)
    if not command or not (command[0] if isinstance(command, list) else command).strip():
        raise ValueError("is empty; give a list of words, or a bash script")
    return command


def check_address(url: str) -> None:
    """Raise ValueError unless a request could be sent there. The message leaves out the address, which is a secret."""
    try:
        parts = urlsplit(url)
        is_valid = re.fullmatch(r"https?://\S+", url) and (parts.hostname or "").encode("idna") and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid:
        raise ValueError("must be an http or https address, with a host name and no port above 65535")


def _webhook(value: Any) -> Any:
    if isinstance(value, dict) and list(value) == ["file"]:
        return {"file": as_text(value["file"])}
    if not isinstance(value, str):
        raise ValueError("must be an http or https address, or {file: PATH}")
    check_address(value)
    return value


def _names(value: Any) -> str:
    return ",".join(map(as_text, value if isinstance(value, list) else [value]))


def _node_memory(value: Any) -> str:
    return "all" if as_text(value).lower() == "all" else _memory(value)


def _read_count(value: Any) -> int:
    if not re.fullmatch(r"[0-9]+", text(value)):
        raise ValueError("that is not a whole number")
    return int(text(value))


def _same(value: Any) -> Any:
    return value


def matching(pattern: str, rule: str) -> Kind[str]:
    def check(value: Any) -> str:
        if not re.fullmatch(pattern, given := as_text(value)):
            raise ValueError(f'"{given}" {rule}')
        return given

    return Kind(str, "", check, {"type": "string", "pattern": f"^({pattern})$"})


def one_of(*choices: str, prefix: str = "") -> Kind[str]:
    """Return the kind of a word from a list, which may be typed in any case, and with or without the prefix."""

    def check(value: Any) -> str:
        given = as_text(value)
        for choice in choices:
            if given.lower() in (choice.lower(), (prefix + choice).lower()):
                return choice
        raise ValueError(f'"{given}" is not one of {", ".join(choices)}{suggestion(given, choices)}')

    spellings = [*choices, *(choice.lower() for choice in choices), *(prefix + choice for choice in choices)]
    return Kind(str, "", check, {"enum": list(dict.fromkeys(spellings))}, choices)


def block(kind: type[B]) -> Kind[B]:
    return Kind(kind, kind({}), block=kind)


def optional(kind: Kind[T]) -> Kind[T | None]:
    """Return the same kind, for a field that reads as None when it is left out."""
    wider: Kind[T | None] = kind
    return dataclasses.replace(wider, absent=None)


def nullable(kind: Kind[T]) -> Kind[T]:
    """Return the same kind, for the values of a map in which a null is allowed."""

    def read(value: Any) -> Any:
        return None if value is None else kind.read(value)

    return dataclasses.replace(kind, takes_null=True, read=read)


def list_of(item: Kind[T]) -> Kind[tuple[T, ...]]:
    return Kind(lambda values: tuple(map(item.read, values)), (), items=item)


def one_or_more(item: Kind[T]) -> Kind[tuple[T, ...]]:
    return dataclasses.replace(list_of(item), takes_single=True)


def map_of(key: Kind[str], item: Kind[T]) -> Kind[dict[str, T]]:
    return Kind(lambda values: {name: item.read(value) for name, value in values.items()}, {}, keys=key, items=item)


def _whole_from(least: int) -> Kind[int]:
    return Kind(int, 0, _whole(least), {**_INTEGER, "minimum": least})


def _count_from(least: int) -> Kind[int]:
    return Kind(_read_count, 0, _or_placeholder(_whole(least)), {"anyOf": [_INTEGER, _PLACEHOLDER]})


DATA: Kind[Any] = Kind(_same, None)  # the user's own, of any shape; see protocol/values.py
TEXT = Kind(str, "", as_text, _SCALAR)
NAMES = Kind(str, "", _names, {"anyOf": [_SCALAR, {"type": "array", "items": _SCALAR}]})  # joined by commas
PATTERN = Kind(str, "", _pattern, _STRING)
FLAG = Kind(bool, False, _flag, {"type": "boolean"})
NUMBER: Kind[float] = Kind(typed, 0, _number, {"type": "number"})
WHOLE, POSITIVE, TWO_OR_MORE = map(_whole_from, (0, 1, 2))
COUNT_FROM_ZERO, COUNT = map(_count_from, (0, 1))  # these, like memory and the time limit, may be placeholders
RESTARTS: Kind[int | None] = Kind(
    lambda value: None if value == "unlimited" else value,
    None,
    _whole(0, "unlimited"),
    {"anyOf": [_INTEGER, {"const": "unlimited"}]},
)
SEGMENT: Kind[int | str] = Kind(_same, 0, _whole(1, "auto"), {"anyOf": [_INTEGER, {"const": "auto"}]})

# Times are read in seconds, and memory in mebibytes, where 0 stands for all that a node has.
DURATION = Kind(units.parse_duration, 0.0, _duration, {"anyOf": [_STRING, {"const": 0}]})
TIME_LIMIT = Kind(
    lambda value: units.parse_duration(value, bare_minutes=True),
    0.0,
    _or_placeholder(_time_limit),
    {"type": ["string", "number"]},
)
MEMORY = Kind(units.parse_memory, 0, _or_placeholder(_memory), _STRING)
NODE_MEMORY = Kind(
    lambda value: 0 if value == "all" else units.parse_memory(value), 0, _or_placeholder(_node_memory), _STRING
)

WEBHOOK: Kind[Webhook | None] = Kind(
    lambda value: Webhook(url=value) if isinstance(value, str) else Webhook(**value),
    None,
    _webhook,
    {"anyOf": [_STRING, {"type": "object", "required": ["file"]}]},
)
COMMAND: Kind[str | list[str]] = Kind(_same, "", _command, {"anyOf": [_STRING, {"type": "array", "items": _SCALAR}]})
NAME = matching(rf"(?=.{{1,63}}$){_NAME}", "must be at most 63 of a-z, 0-9 and '-', and not start or end with '-'")
VARIABLE = matching(r"[A-Za-z_][A-Za-z0-9_]*", "is not a variable's name: use letters, digits and _")
PARAM = matching(r"[A-Za-z_][A-Za-z0-9_-]*", "is not a param's name: use letters, digits, _ and -")
LABEL = matching(r"[A-Za-z0-9][A-Za-z0-9_./-]*", "is not a label: use letters, digits and _ . / -")
FILE_NAME = matching(
    r"(?!/|(\./)*(\.ctl|logs)(/|$))(?!(.*/)?\.\.(/|$)).*[^/]",
    "must be a file inside the run folder, outside logs/ and .ctl/",
)


def _nodes(value: Any) -> Any:
    is_range = isinstance(value, list | dict) and not is_as_typed(value)
    if not is_range and not re.fullmatch(r" *[0-9]+ *- *[0-9]+ *", as_text(value)):
        return _or_placeholder(_whole(1))(value)
    if not isinstance(value, dict) or value.keys() != {"min", "max"}:
        raise ValueError("must be a number, or {min: A, max: B}")
    low, high = (int(_whole(1)(value[end])) for end in ("min", "max"))
    if low > high:
        raise ValueError("min must not be more than max")
    return low if low == high else {"min": low, "max": high}


def _read_nodes(value: Any) -> NodeRange:
    return NodeRange(**value) if isinstance(value, dict) else NodeRange(_read_count(value), _read_count(value))


def _requeue_delay(value: Any) -> str:
    if as_text(value).lower() == "site":
        return "site"
    seconds = units.parse_duration(as_text(value))
    if seconds < SHORTEST_DELAY:
        raise ValueError(f"must be at least {SHORTEST_DELAY}s, in which nodes revoke the job's old credential; or site")
    if seconds > LONGEST_DELAY:
        raise ValueError(f"must be at most {units.format_duration(LONGEST_DELAY)}")
    return units.format_duration(seconds)


def _above(least: int) -> Kind[float]:
    def check(value: Any) -> Any:
        if typed(_number(value)) <= least:
            raise ValueError(f"must be more than {least}")
        return value

    return Kind(typed, 0, check, {"type": "number", "exclusiveMinimum": least})


def _dependency(value: Any) -> Any:
    given = value if isinstance(value, dict) and not is_as_typed(value) else {"name": value}
    if not {"name"} <= given.keys() <= {"name", "on"}:
        raise ValueError("must be a name, or {name: NAME, on: Finished}")
    name, on = NAME.checked(given["name"]), one_of("Succeeded", "Finished").checked(given.get("on", "Succeeded"))
    return name if on == "Succeeded" else {"name": name, "on": on}


def _points(value: Any) -> Any:
    named = value if isinstance(value, dict) else dict(enumerate(value if isinstance(value, list) else [None]))
    for name, point in named.items():
        if not isinstance(point, dict) or is_as_typed(point):
            raise ValueError("must be a list of maps of params, or a map from names to such maps")
        for param in (*point, *([name] if isinstance(name, str) else [])):
            PARAM.checked(param)
    return value


ABOVE_ZERO, ABOVE_ONE = _above(0), _above(1)
NODES = Kind(
    _read_nodes,
    NodeRange(),
    _nodes,
    {"anyOf": [_INTEGER, _PLACEHOLDER, {"type": "object", "required": ["min", "max"]}]},
)
REQUEUE_DELAY: Kind[float | None] = Kind(
    lambda value: None if value == "site" else units.parse_duration(value), None, _requeue_delay, _STRING
)
DEPENDENCY = Kind(
    lambda value: Dependency(**value) if isinstance(value, dict) else Dependency(value),
    Dependency(""),
    _dependency,
    {"anyOf": [_STRING, {"type": "object", "required": ["name"]}]},
)
POINTS: Kind[dict[int | str, dict[str, Any]]] = Kind(  # by name, or else by position
    lambda value: value if isinstance(value, dict) else dict(enumerate(value)),
    {},
    _points,
    {"type": ["array", "object"]},
)
