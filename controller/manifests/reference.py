"""The schema, described: for `ctl explain`, `ctl schema` and the field reference in docs/."""

from collections.abc import Iterator
from typing import NamedTuple

from pydantic.json_schema import models_json_schema

from controller.manifests.schema import model_of
from controller.model.errors import NotFound, suggestion
from controller.model.spec.fields import Block
from controller.model.spec.objects import KINDS
from controller.protocol.codec import Doc


class FieldDoc(NamedTuple):
    path: str
    description: str
    required: bool
    block: type[Block] | None


def fields(block: type[Block], prefix: str = "") -> Iterator[FieldDoc]:
    for name, field in block.fields().items():
        choices = (field.kind.items or field.kind).choices
        is_untold = any(f"`{choice}`" not in field.description for choice in choices)
        allowed = f" Takes {', '.join(f'`{choice}`' for choice in choices)}." if is_untold else ""
        yield FieldDoc(prefix + name, field.description + allowed, field.required, field.kind.inner_block)


def find(path: str) -> FieldDoc:
    """Return the field at a path such as `job.spec.checkpoint`. The `spec` may be left out."""
    kind, *parts = path.split(".")
    model = KINDS.get(kind.capitalize().removesuffix("s"))
    if model is None:
        raise NotFound(f'"{kind}" is not a kind; start with job, sweep or profile, as in job.spec.checkpoint')
    found = FieldDoc(model.__name__.lower(), model.__doc__ or "", False, model)
    for part in parts if not parts or parts[0] in model.fields() else ["spec", *parts]:
        inner = {each.path: each for each in fields(found.block)} if found.block else {}
        if part not in inner:
            raise NotFound(
                f'{found.path} has no field "{part}"'
                + suggestion(part, inner, otherwise=f"known: {', '.join(inner) or 'none'}")
            )
        found = inner[part]._replace(path=f"{found.path}.{part}")
    return found


def json_schema() -> Doc:
    """Return the schema of every kind in draft 7, which the YAML language server knows best."""
    _, schema = models_json_schema(
        [(model_of(model), "validation") for model in KINDS.values()], ref_template="#/definitions/{model}"
    )
    by_kind = [
        {
            "if": {"properties": {"kind": {"const": kind}}, "required": ["kind"]},
            "then": {"$ref": f"#/definitions/{kind}"},
        }
        for kind in KINDS
    ]
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "ctl spec",
        "type": "object",
        "required": ["kind"],
        "properties": {"kind": {"enum": list(KINDS)}},
        "allOf": by_kind,
        "definitions": schema["$defs"],
    }
