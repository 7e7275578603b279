"""The pydantic models that validate specs and give their JSON Schema. All are made from model/spec."""

from typing import Annotated, Any

import pydantic

from controller.model.spec.fields import Block, Kind

_STRICT = pydantic.ConfigDict(extra="forbid", defer_build=True)


_models: dict[type[Block], type[pydantic.BaseModel]] = {}


def model_of(block: type[Block]) -> type[pydantic.BaseModel]:
    if block not in _models:
        _models[block] = _build(block)
    return _models[block]


def _build(block: type[Block]) -> type[pydantic.BaseModel]:
    fields: dict[str, Any] = {}
    for key, field in block.fields().items():
        details = pydantic.Field(... if field.required else None, alias=key, description=field.description)
        fields[field.name] = (_annotation(field.kind, takes_null=not field.required), details)
    return pydantic.create_model(block.__name__, __config__=_STRICT, __doc__=block.__doc__, **fields)


def _annotation(kind: Kind[Any], *, takes_null: bool = False) -> Any:
    found: Any = Any
    if kind.check:
        found = Annotated[Any, pydantic.PlainValidator(kind.check), pydantic.WithJsonSchema(kind.schema)]
    elif kind.block:
        found = model_of(kind.block)
    elif kind.items:
        item = _annotation(kind.items)
        found = dict[_annotation(kind.keys), item] if kind.keys else list[item]  # type: ignore[misc,valid-type]
        if kind.takes_single:
            found = Annotated[found, pydantic.BeforeValidator(_listed, json_schema_input_type=found | item)]
    return found | None if takes_null or kind.takes_null else found


def _listed(value: Any) -> Any:
    return value if isinstance(value, list) else [value]
