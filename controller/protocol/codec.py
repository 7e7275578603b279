"""Named tuples to and from JSON data.

A field at its default is left out and an unknown key is ignored, so adding a field needs no migration.
The price: a default, once released, is part of the stored format and must never change.
"""

import functools
from collections.abc import Callable
from enum import Enum
from typing import Any, Optional, TypeVar, get_args, get_origin

T = TypeVar("T")
Doc = dict[str, Any]
Convert = Callable[[Any], Any]

_REQUIRED = object()


class Wrapped:
    """A frozen object around JSON data, which is stored as that data."""

    def __init__(self, data: Doc) -> None:
        self.data = data

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Wrapped) and self.data == other.data

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.data!r})"


def encode(record: Any, without: tuple[str, ...] = ()) -> Doc:
    kind: Any = type(record)
    data = {}
    for at, name, default, convert in _encoders(kind, without):
        if (value := record[at]) is not default and value != default:
            data[name] = convert(value) if convert and value is not None else value
    return data


def decode(kind: type[T], data: Doc, given: Optional[Doc] = None) -> T:
    """Return the record in some JSON data. `given` holds fields that are stored elsewhere, already decoded."""
    decoders = _decoders(kind)  # type: ignore[arg-type]
    fields = dict(given) if given else {}
    for name, value in data.items():
        if name in decoders:
            convert = decoders[name]
            fields[name] = convert(value) if convert and value is not None else value
    return kind(**fields)


@functools.cache
def _encoders(kind: Any, without: tuple[str, ...]) -> list[tuple[int, str, Any, Optional[Convert]]]:
    fields, defaults = enumerate(kind.__annotations__.items()), kind._field_defaults
    return [
        (at, name, defaults.get(name, _REQUIRED), _encoder(hint)) for at, (name, hint) in fields if name not in without
    ]


@functools.cache
def _decoders(kind: Any) -> dict[str, Optional[Convert]]:
    return {name: _decoder(hint) for name, hint in kind.__annotations__.items()}


@functools.cache
def _encoder(hint: Any) -> Optional[Convert]:
    hint = _without_none(hint)
    if hasattr(hint, "_fields"):
        return encode
    if _is_a(hint, Wrapped):
        return lambda wrapped: wrapped.data
    if get_origin(hint) is tuple and get_args(hint) and _encoder(get_args(hint)[0]):
        return lambda items: [encode(item) for item in items]
    return None


@functools.cache
def _decoder(hint: Any) -> Optional[Convert]:
    hint = _without_none(hint)
    if get_origin(hint) is tuple:
        each = _decoder(get_args(hint)[0])
        return (lambda items: tuple(map(each, items))) if each else tuple
    if hasattr(hint, "_fields"):
        return functools.partial(decode, hint)
    return hint if _is_a(hint, Enum) or _is_a(hint, Wrapped) else None


def _is_a(hint: Any, base: type) -> bool:
    return get_origin(hint) is None and isinstance(hint, type) and issubclass(hint, base)


def _without_none(hint: Any) -> Any:
    options = get_args(hint)
    return options[0] if len(options) == 2 and options[1] is type(None) else hint
