"""The kinds of value that fields take. Each is brought to one spelling, so that respelling it is no edit."""

import re
from collections.abc import Callable
from typing import Annotated, Any

from pydantic import BeforeValidator, PlainValidator, WithJsonSchema

from controller.manifests.problems import suggestion
from controller.model import units
from controller.protocol.values import PLACEHOLDER, is_as_typed, text, typed

_SCALAR = {"type": ["string", "number", "boolean"]}
_NAME = r"[a-z0-9]([a-z0-9-]*[a-z0-9])?"


def as_text(value: Any) -> str:
    if value is None:
        raise ValueError('is empty; write "" for empty text')
    if isinstance(value, list | dict) and not is_as_typed(value):
        kind = "a list" if isinstance(value, list) else "a map"
        raise ValueError(
            f"must be text, but is {kind}; put quotes prerequisites text that holds a colon or starts with [ or {{"
        )
    return text(value)


def _checked(check: Callable[[Any], Any], schema: dict[str, Any]) -> tuple[Any, Any]:
    return PlainValidator(check), WithJsonSchema(schema)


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


def _webhook(value: Any) -> Any:
    if isinstance(value, dict) and list(value) == ["file"]:
        return {"file": as_text(value["file"])}
    if not isinstance(value, str) or not re.fullmatch(r"https?://\S+", value):
        raise ValueError("must be an http or https address, or {file: PATH}")
    return value


def matching(pattern: str, rule: str) -> tuple[Any, Any]:
    def check(value: Any) -> str:
        if not re.fullmatch(pattern, given := as_text(value)):
            raise ValueError(f'"{given}" {rule}')
        return given

    return _checked(check, {"type": "string", "pattern": f"^({pattern})$"})


def one_of(*choices: str, prefix: str = "") -> tuple[Any, Any]:
    """In any case, and with or without the prefix."""

    def check(value: Any) -> str:
        given = as_text(value)
        for choice in choices:
            if given.lower() in (choice.lower(), (prefix + choice).lower()):
                return choice
        raise ValueError(f'"{given}" is not one of {", ".join(choices)}{suggestion(given, choices)}')

    spellings = [*choices, *(choice.lower() for choice in choices), *(prefix + choice for choice in choices)]
    return _checked(check, {"enum": list(dict.fromkeys(spellings))})


def _listed(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def _joined(value: Any) -> str:
    return ",".join(map(as_text, _listed(value)))


def several(item: Any) -> Any:
    """A list, for which a single value may stand."""
    return BeforeValidator(_listed, json_schema_input_type=list[item] | item)


_TEMPLATE = {"type": "string", "pattern": r"\$\{\{"}
_INTEGER = {"type": "integer", "minimum": 0}

Text = Annotated[Any, *_checked(as_text, _SCALAR)]
Names = Annotated[Any, *_checked(_joined, {"anyOf": [_SCALAR, {"type": "array", "items": _SCALAR}]})]
Flag = Annotated[Any, *_checked(_flag, {"type": "boolean"})]
Number = Annotated[Any, *_checked(_number, {"type": "number"})]
Whole = Annotated[Any, *_checked(_whole(0), _INTEGER)]
Positive = Annotated[Any, *_checked(_whole(1), {**_INTEGER, "minimum": 1})]
TwoOrMore = Annotated[Any, *_checked(_whole(2), {**_INTEGER, "minimum": 2})]
Count = Annotated[Any, *_checked(_or_placeholder(_whole(1)), {"anyOf": [_INTEGER, _TEMPLATE]})]
CountOrNone = Annotated[Any, *_checked(_or_placeholder(_whole(0)), {"anyOf": [_INTEGER, _TEMPLATE]})]
Budget = Annotated[Any, *_checked(_whole(0, "unlimited"), {"anyOf": [_INTEGER, {"const": "unlimited"}]})]
Segment = Annotated[Any, *_checked(_whole(1, "auto"), {"anyOf": [_INTEGER, {"const": "auto"}]})]
Duration = Annotated[Any, *_checked(_duration, {"anyOf": [{"type": "string"}, {"const": 0}]})]
TimeLimit = Annotated[Any, *_checked(_or_placeholder(_time_limit), {"type": ["string", "number"]})]
Memory = Annotated[Any, *_checked(_or_placeholder(_memory), {"type": "string"})]
NodeMemory = Annotated[
    Any, *_checked(_or_placeholder(lambda v: "all" if as_text(v).lower() == "all" else _memory(v)), {"type": "string"})
]
Webhook = Annotated[Any, *_checked(_webhook, {"anyOf": [{"type": "string"}, {"type": "object", "required": ["file"]}]})]
Pattern = Annotated[Any, *_checked(_pattern, {"type": "string"})]
Command = Annotated[Any, *_checked(_command, {"anyOf": [{"type": "string"}, {"type": "array", "items": _SCALAR}]})]
Name = Annotated[
    Any, *matching(rf"(?=.{{1,63}}$){_NAME}", "must be at most 63 of a-z, 0-9 and '-', and not start or end with '-'")
]
Variable = Annotated[Any, *matching(r"[A-Za-z_][A-Za-z0-9_]*", "is not a variable's name: use letters, digits and _")]
Param = Annotated[Any, *matching(r"[A-Za-z_][A-Za-z0-9_-]*", "is not a param's name: use letters, digits, _ and -")]
Label = Annotated[Any, *matching(r"[A-Za-z0-9][A-Za-z0-9_./-]*", "is not a label: use letters, digits and _ . / -")]
FileName = Annotated[
    Any,
    *matching(
        r"(?!/|(\./)*(\.ctl|logs)(/|$))(?!(.*/)?\.\.(/|$)).*[^/]",
        "must be a file inside the run folder, outside logs/ and .ctl/",
    ),
]
