"""How a spec's fields are declared.

A Block is a frozen, typed view of what the user wrote, in the one spelling that validation gives it. That data is
what is stored and digested, so a new field or a changed default never gives an existing spec a new run id.
"""

import functools
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import Enum, IntEnum
from typing import Any, Generic, Self, TypeVar, overload

from controller.protocol.codec import Doc, Wrapped
from controller.protocol.values import is_as_typed

T = TypeVar("T", covariant=True)


class EditClass(Enum):
    """What editing a field of a Job does to its run. docs/jobs.md has the details."""

    WHAT_RUNS = "makes a new run"
    WHERE_IT_RUNS = "submits the same run differently"
    POLICY = "takes effect in place"


WHAT_RUNS, WHERE_IT_RUNS, POLICY = EditClass


class Stage(IntEnum):
    """When a field's placeholders are filled in. Each stage knows the values of those before it."""

    SUBMISSION = 1
    RUN = 2
    ATTEMPT = 3
    TASK = 4


@dataclass(frozen=True)
class Kind(Generic[T]):
    """A type of value: how it is checked, and what the code sees of it."""

    read: Callable[[Any], T]  # from the checked spelling to the typed value
    absent: T  # the typed value of a field that is left out and has no default
    check: Callable[[Any], Any] | None = None  # from what was typed to its one spelling; raises ValueError
    schema: Doc | None = None  # JSON Schema
    choices: tuple[str, ...] = ()
    block: "type[Block] | None" = None
    keys: "Kind[str] | None" = None  # of a map
    items: "Kind[Any] | None" = None  # of a list or a map
    takes_single: bool = False  # one item may stand for a list of it
    takes_null: bool = False

    def checked(self, value: Any) -> Any:
        return self.check(value) if self.check else value

    @property
    def inner_block(self) -> "type[Block] | None":
        return self.items.inner_block if self.items else self.block


class Field(Generic[T]):
    """One field of a Block. Fields of one `group` exclude each other, so giving one removes the others."""

    def __init__(
        self,
        kind: Kind[T],
        description: str,
        *,
        required: bool = False,
        default: object = None,
        edit: EditClass | None = None,
        filled_at: Stage | None = None,
        group: str = "",
    ) -> None:
        self.kind = kind
        self.description = description
        self.required = required
        self.default = default
        self.edit = edit
        self.filled_at = filled_at
        self.group = group

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name
        self.key = re.sub(r"_(.)", lambda match: match[1].upper(), name).rstrip("_")  # as it is written in YAML

    @overload
    def __get__(self, block: None, owner: type) -> Self: ...
    @overload
    def __get__(self, block: "Block", owner: type) -> T: ...
    def __get__(self, block: "Block | None", owner: type) -> Self | T:
        if block is None:
            return self
        given = block.data[self.key] if block.gives(self) else self.default
        try:
            value = self.kind.absent if given is None else self.kind.read(given)
        except ValueError as error:  # only a placeholder's value can still be wrong here
            raise ValueError(f'{self.key} would be "{given}": {error}') from None
        vars(block)[self.name] = value  # later reads find it there, as with functools.cached_property
        return value


class Block(Wrapped):
    @classmethod
    @functools.cache
    def fields(cls) -> dict[str, Field[Any]]:
        """Return the fields by their names in YAML, inherited ones first."""
        members = (member for base in reversed(cls.__mro__) for member in vars(base).values())
        return {member.key: member for member in members if isinstance(member, Field)}

    @classmethod
    def fields_along(cls, path: tuple[str | int, ...]) -> Iterator[Field[Any]]:
        """Yield the fields that lead to a value, outermost first."""
        if path and (field := cls.fields().get(str(path[0]))):
            yield field
            if block := field.kind.inner_block:
                yield from block.fields_along(path[2:] if field.kind.items else path[1:])

    def gives(self, field: Field[Any]) -> bool:
        return self.data.get(field.key) is not None

    def removes(self, field: Field[Any]) -> bool:
        """Return whether the field is an explicit null, which takes away what a Profile would give."""
        return field.key in self.data and not self.gives(field)

    def given(self, *classes: EditClass) -> Doc:
        """Return the data of the fields of these classes of edit."""
        fields = self.fields()
        return {key: value for key, value in self.data.items() if key in fields and fields[key].edit in classes}

    def replace(self, **changes: object) -> Self:
        """Return a copy with other values, each as it would be written in YAML. None writes a null."""
        return type(self)(self.data | {getattr(type(self), name).key: value for name, value in changes.items()})

    def without(self, *fields: Field[Any]) -> Self:
        dropped = {field.key for field in fields}
        return type(self)({key: value for key, value in self.data.items() if key not in dropped})

    def over(self, under: "Block", *, deep: bool = False) -> Self:
        """Return this block laid over another: maps merge, anything else replaces, and a null removes.

        Only if `deep` do the maps inside the user's own data merge too, such as a param that is a map.
        """
        fields = self.fields()
        groups = {field.group for field in fields.values() if field.group and self.gives(field)}
        merged = {key: value for key, value in under.data.items() if fields[key].group not in groups}
        for key, value in self.data.items():
            merged[key] = None if value is None else _merged(fields[key].kind, merged.get(key) or {}, value, deep)
        return type(self)(merged)

    def without_nulls(self) -> Self:
        """Return the block once nothing is left for its nulls to remove. Those that are the user's data stay."""
        fields = self.fields()
        given = {key: value for key, value in self.data.items() if value is not None}
        return type(self)({key: _without_nulls(fields[key].kind, value) for key, value in given.items()})


def merged_data(under: Any, over: Any) -> Any:
    """Return plain data laid over other data, with maps merged at every depth."""
    if not all(isinstance(each, dict) and not is_as_typed(each) for each in (under, over)):
        return over
    return under | {key: merged_data(under.get(key), value) for key, value in over.items()}


def with_value(spec: Doc, path: str, value: object) -> Doc:
    """Return a spec's plain data with a value laid over it at a dotted path."""
    for part in reversed(path.split(".")):
        value = {part: value}
    return dict(merged_data(spec, value))


def _merged(kind: Kind[Any], under: Any, over: Any, deep: bool) -> Any:
    if kind.block:
        return kind.block(over).over(kind.block(under), deep=deep).data
    if not kind.keys:
        return over
    return merged_data(under, over) if deep else {**under, **over}


def _without_nulls(kind: Kind[Any], value: Any) -> Any:
    if kind.block:
        return kind.block(value).without_nulls().data
    if kind.keys and kind.inner_block:
        return {name: item for name, item in value.items() if item is not None}
    return value
