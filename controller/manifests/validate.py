"""Checking one document against the schema, and saying what is wrong in the user's terms."""

import functools
import typing
from collections.abc import Iterator
from typing import Any, NamedTuple

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from controller.manifests.problems import Path, Problem, suggestion
from controller.manifests.reader import Document, Map
from controller.manifests.schema import KINDS, Header
from controller.protocol.codec import Doc

_SHAPES = {"dict_type": "a map", "model_type": "a map", "list_type": "a list"}
_MEANINGFUL_WHEN_EMPTY = [
    ("spec", *each.split("."))
    for each in ("checkpoint", "template.checkpoint", "defaults.checkpoint", "code", "pool", "promote")
]
_MOST_PROBLEMS = 50


class Manifest(NamedTuple):
    kind: str
    name: str
    labels: Doc
    spec: Doc  # only what the user wrote
    document: Document
    dropped: tuple[Path, ...] = ()  # invalid fields, left out so that the rest can still be checked

    def problem(self, path: Path, message: str) -> Problem:
        return self.document.problem(("spec", *path), message)

    def name_problem(self, message: str) -> Problem:
        return self.document.problem(("metadata", "name"), message)


def validate(document: Document) -> tuple[Manifest | None, list[Problem]]:
    kind = document.data.get("kind") if isinstance(document.data, dict) else None
    model = KINDS.get(kind.capitalize()) if isinstance(kind, str) else None
    if model is None:
        remedy = suggestion(str(kind), KINDS, otherwise="if this file is not for ctl, list it in .ctlignore")
        said = "is missing" if kind is None else f'"{kind}" is unknown'
        return None, [document.problem(("kind",), f"{said}; it must be Job, Sweep or Profile{remedy}")]
    try:
        return _manifest(model.model_validate(document.data), document), _blank_blocks(document)
    except ValidationError as invalid:
        errors = invalid.errors(include_url=False)[:_MOST_PROBLEMS]
    problems = [_problem(document, model, error) for error in errors] + _blank_blocks(document)
    dropped = tuple(_field_path(error) for error in errors)
    try:
        rest = model.model_validate(_without(document.data, dropped))
    except ValidationError:
        return None, problems
    return _manifest(rest, document)._replace(dropped=dropped), problems


def blocks(annotation: Any) -> Iterator[type[BaseModel]]:
    """The block that a field holds, however it is wrapped."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for inner in typing.get_args(annotation):
        yield from blocks(inner)


def fields_of(model: type[BaseModel]) -> dict[str, Any]:
    return {field.alias or name: field for name, field in model.model_fields.items()}


def _manifest(parsed: Header, document: Document) -> Manifest:
    data = parsed.model_dump(by_alias=True, exclude_unset=True, warnings=False)
    return Manifest(
        data["kind"], data["metadata"]["name"], data["metadata"].get("labels") or {}, data["spec"], document
    )


def _blank_blocks(document: Document) -> list[Problem]:
    """These blocks mean something even when empty, and YAML would quietly take a bare key for null."""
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


def _problem(document: Document, model: type[BaseModel], error: ErrorDetails) -> Problem:
    path, kind = _field_path(error), error["type"]
    if kind == "extra_forbidden":
        return document.problem(path, _unknown_field(model, path))._replace(path=path[:-1])
    if kind == "missing":
        return document.problem(path, "is required")
    if kind in _SHAPES:
        empty = ", but is empty; check the indentation" if error["input"] is None else ""
        return document.problem(path, f"must be {_SHAPES[kind]}{empty}")
    return document.problem(path, error["msg"].removeprefix("Value error, "))


def _unknown_field(root: type[BaseModel], path: Path) -> str:
    model, name = root, str(path[-1])
    for part in path[:-1]:
        if field := fields_of(model).get(str(part)):
            model = next(blocks(field.annotation), model)
    known = fields_of(model)
    homes = [home for home, field in _all_fields(root) if field == name and "defaults" not in home.split(".")[2:]]
    elsewhere = f"it belongs under {min(homes, key=len) or 'the top level'}" if homes else f"known: {', '.join(known)}"
    return f'unknown field "{name}"' + suggestion(name, () if homes else known, otherwise=elsewhere)


def _all_fields(model: type[BaseModel], prefix: str = "") -> Iterator[tuple[str, str]]:
    for name, field in fields_of(model).items():
        yield prefix, name
        for inner in blocks(field.annotation):
            yield from _all_fields(inner, f"{prefix}.{name}".lstrip("."))


def _without(data: Any, paths: tuple[Path, ...]) -> Any:
    """A list goes whole if anything in it is wrong."""
    if not isinstance(data, dict) or not paths:
        return data
    kept = {}
    for key, value in data.items():
        below = tuple(path[1:] for path in paths if path[:1] == (key,))
        if not below or (() not in below and isinstance(value, dict)):
            kept[key] = _without(value, below)
    return kept
