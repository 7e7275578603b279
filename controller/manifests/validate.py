"""Checking one document against the schema, and saying what is wrong in the user's terms."""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from controller.manifests.problems import Path, Problem
from controller.manifests.reader import Document, Map
from controller.manifests.schema import model_of
from controller.model.errors import suggestion
from controller.model.spec.fields import Block
from controller.model.spec.objects import KINDS, Header
from controller.protocol.codec import Doc

_SHAPES = {"dict_type": "a map", "model_type": "a map", "list_type": "a list"}
_MEANINGFUL_WHEN_EMPTY = [
    ("spec", *each.split("."))
    for each in ("checkpoint", "template.checkpoint", "defaults.checkpoint", "code", "pool", "promote", "earlyStop")
]
_MOST_PROBLEMS = 50


class Manifest(NamedTuple):
    kind: str
    name: str
    labels: Doc
    spec: Doc  # only what the user wrote
    document: Document
    dropped: tuple[Path, ...] = ()  # invalid fields, left out so that the rest can still be checked

    parents: "tuple[Manifest, ...]" = ()  # all that it extends, nearest first; `spec` is then the merged one
    own: Doc | None = None  # and this is the Job's spec, or the Sweep's template, before the merge

    @property
    def job_spec(self) -> Doc:
        """The spec of a Job or a Template, or the template of a Sweep."""
        return self.spec.get("template", {}) if self.kind == "Sweep" else self.spec

    def giver(self, path: Path) -> "Manifest | None":
        """Return the parent that gave the field at this path in the Job's spec, unless it is its own."""
        if self.own is None or not path or _holds(self.own, path):
            return None
        return next((each for each in self.parents if _holds(each.spec if each.own is None else each.own, path)), None)

    def problem(self, path: Path, message: str) -> Problem:
        """Return a problem, placed on the line that holds the value."""
        inner = path if self.kind != "Sweep" else path[1:] if path[:1] == ("template",) else ()
        if giver := self.giver(inner):
            return giver.document.problem(("spec", *inner), f"{message} (in {self.kind.lower()}/{self.name})")
        return self.document.problem(("spec", *path), message)

    def name_problem(self, message: str) -> Problem:
        return self.document.problem(("metadata", "name"), message)


def _holds(data: Any, path: Path) -> bool:
    if not path or isinstance(data, list):
        return True
    return isinstance(data, dict) and path[0] in data and _holds(data[path[0]], path[1:])


def validate(document: Document) -> tuple[Manifest | None, list[Problem]]:
    """Return the document's object with every value in its one spelling, and whatever is wrong with it."""
    kind = document.data.get("kind") if isinstance(document.data, dict) else None
    block = KINDS.get(kind.capitalize()) if isinstance(kind, str) else None
    if block is None:
        remedy = suggestion(str(kind), KINDS, otherwise="if this file is not for ctl, list it in .ctlignore")
        said = "is missing" if kind is None else f'"{kind}" is unknown'
        return None, [document.problem(("kind",), f"{said}; it must be Job, Sweep, Template or Profile{remedy}")]
    data, problems, dropped = check(block, document)
    if data is None:
        return None, problems
    metadata = Header(data).metadata
    return Manifest(data["kind"], metadata.name, metadata.labels, data["spec"], document, dropped), problems


def check(block: type[Block], document: Document) -> tuple[Doc | None, list[Problem], tuple[Path, ...]]:
    """Return the valid part of the data, if that can stand alone; the problems; and the fields that were left out."""

    def checked(data: Any) -> Doc:
        return model_of(block).model_validate(data).model_dump(by_alias=True, exclude_unset=True, warnings=False)

    try:
        return checked(document.data), _blank_blocks(document), ()
    except ValidationError as invalid:
        errors = invalid.errors(include_url=False)[:_MOST_PROBLEMS]
    problems = [_problem(document, block, error) for error in errors] + _blank_blocks(document)
    dropped = tuple(_field_path(error) for error in errors)
    try:
        return checked(_without(document.data, dropped)), problems, dropped
    except ValidationError:
        return None, problems, dropped


def _blank_blocks(document: Document) -> list[Problem]:
    """Report a bare key for a block that means something even when empty. YAML would quietly take it for null."""
    found = []
    for path in _MEANINGFUL_WHEN_EMPTY:
        parent = functools.reduce(
            lambda node, key: node.get(key) if isinstance(node, Map) else None, path[:-1], document.data
        )
        if isinstance(parent, Map) and path[-1] in parent.blank:
            found.append(document.problem(path, "is empty; write {} to turn it on, or null to turn it off"))
    return found


def _field_path(error: ErrorDetails) -> Path:
    return tuple(part for part in error["loc"] if part != "[key]")


def _problem(document: Document, block: type[Block], error: ErrorDetails) -> Problem:
    path, kind = _field_path(error), error["type"]
    if kind == "extra_forbidden":
        return document.problem(path, _unknown_field(block, path))._replace(path=path[:-1])
    if kind == "missing":
        return document.problem(path, "is required")
    if kind in _SHAPES:
        empty = ", but is empty; check the indentation" if error["input"] is None else ""
        return document.problem(path, f"must be {_SHAPES[kind]}{empty}")
    return document.problem(path, error["msg"].removeprefix("Value error, "))


def _unknown_field(root: type[Block], path: Path) -> str:
    name, outer = str(path[-1]), list(root.fields_along(path[:-1]))
    known = ((outer and outer[-1].kind.inner_block) or root).fields()
    homes = [home for home, field in _all_fields(root) if field == name and "defaults" not in home.split(".")[2:]]
    elsewhere = f"it belongs under {min(homes, key=len) or 'the top level'}" if homes else f"known: {', '.join(known)}"
    return f'unknown field "{name}"' + suggestion(name, () if homes else known, otherwise=elsewhere)


def _all_fields(block: type[Block], prefix: str = "") -> Iterator[tuple[str, str]]:
    for name, field in block.fields().items():
        yield prefix, name
        if inner := field.kind.inner_block:
            yield from _all_fields(inner, f"{prefix}.{name}".lstrip("."))


def _without(data: Any, paths: tuple[Path, ...]) -> Any:
    """Return the data without the values at these paths. A list goes whole if anything in it is wrong."""
    if not isinstance(data, dict) or not paths:
        return data
    kept = {}
    for key, value in data.items():
        below = tuple(path[1:] for path in paths if path[:1] == (key,))
        if not below or (() not in below and isinstance(value, dict)):
            kept[key] = _without(value, below)
    return kept
