"""Users' values, and the `${{ name }}` placeholders that stand for them.

A value has a text and a type: `1e-4` must reach a command line as `1e-4` and a JSON file as a number.
Where JSON would respell a scalar, it is kept as `{"$asTyped": "1e-4"}`.
"""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

AS_TYPED = "$asTyped"
PLACEHOLDER = re.compile(r"\$\{\{\s*(.*?)\s*\}\}")

Values = Mapping[str, Any]


def is_as_typed(value: Any) -> bool:
    return isinstance(value, dict) and AS_TYPED in value


def typed(value: Any) -> Any:
    """Return the value as plain JSON data."""
    if isinstance(value, dict):
        if AS_TYPED in value:
            return json.loads(value[AS_TYPED].lower())
        return {key: typed(item) for key, item in value.items()}
    return [typed(item) for item in value] if isinstance(value, list) else value


def text(value: Any) -> str:
    """Return the value as the user wrote it. Lists and maps become JSON."""
    if isinstance(value, str) or type(value) is int:
        return str(value)
    if is_as_typed(value):
        return str(value[AS_TYPED])
    return "" if value is None else json.dumps(typed(value), ensure_ascii=False)


def fill(template: str, values: Values) -> str:
    return PLACEHOLDER.sub(lambda match: text(values[match[1]]), template)


def spread(name: str, values: Values) -> list[str]:
    """Return the words for a placeholder that starts with three dots, such as `...flags` or `...params.layers`."""
    value = values[name] if name in values else values[name.removeprefix("...")]
    if not isinstance(value, list):
        raise ValueError(f"{name[3:]} is {text(value)!r}, which is not a list")
    return list(map(text, value))


def fill_words(templates: Iterable[str], values: Values) -> list[str]:
    """Fill a command's words. One that is a whole placeholder with three dots becomes a word for each item."""
    words = []
    for template in templates:
        whole = PLACEHOLDER.fullmatch(template)
        words += spread(whole[1], values) if whole and whole[1].startswith("...") else [fill(template, values)]
    return words


def fill_data(template: Any, values: Values) -> Any:
    """Fill nested data. A string that is one placeholder takes the value's type."""
    if isinstance(template, str):
        first = PLACEHOLDER.match(template)
        return typed(values[first[1]]) if first and first[0] == template else fill(template, values)
    if isinstance(template, dict) and AS_TYPED not in template:
        return {key: fill_data(item, values) for key, item in template.items()}
    return [fill_data(item, values) for item in template] if isinstance(template, list) else typed(template)


def placeholders(template: Any, path: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], str]]:
    """Yield each placeholder in nested data, with the path to the string that holds it."""
    if isinstance(template, str):
        for name in PLACEHOLDER.findall(template):
            yield path, name
    elif isinstance(template, (dict, list)):
        for key, item in template.items() if isinstance(template, dict) else enumerate(template):
            yield from placeholders(item, (*path, key))


def leaves(data: Values, prefix: str = "") -> dict[str, Any]:
    """Return the innermost values of nested maps, by their dotted paths."""
    found = {}
    for key, value in data.items():
        is_map = isinstance(value, dict) and value and not is_as_typed(value)
        found.update(leaves(value, f"{prefix}{key}.") if is_map else {prefix + key: value})
    return found


def param_values(params: Values, prefix: str = "params") -> dict[str, Any]:
    """Return params by their placeholders' names, nested ones included: `params.optimizer.lr`."""
    found = {}
    for key, value in params.items():
        found[f"{prefix}.{key}"] = value
        if isinstance(value, dict) and AS_TYPED not in value:
            found.update(param_values(value, f"{prefix}.{key}"))
    return found


def fill_text(template: Any, values: Values) -> Any:
    """Fill the strings in nested data, which all stay strings."""
    if isinstance(template, dict):
        return {key: fill_text(item, values) for key, item in template.items()}
    if isinstance(template, list):
        return [fill_text(item, values) for item in template]
    return fill(template, values) if isinstance(template, str) else template


def spread_values(params: Values) -> dict[str, list[str]]:
    """Return every param as a flag for argparse, and as an override for Hydra. Nested ones are joined by dots."""
    flat = {name.removeprefix("params."): value for name, value in param_values(params).items()}
    leaves = {name: value for name, value in flat.items() if not isinstance(value, dict) or is_as_typed(value)}
    return {
        "...flags": [f"--{name}={text(value)}" for name, value in leaves.items() if value is not None],
        "...overrides": [f"{name}={_for_hydra(value)}" for name, value in leaves.items()],
    }


def _for_hydra(value: Any) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(_for_hydra, value))}]"
    if isinstance(value, dict) and not is_as_typed(value):
        return "{" + ",".join(f"{key}:{_for_hydra(item)}" for key, item in value.items()) + "}"
    if isinstance(value, str) and not re.fullmatch(r"[\w./:@+-]+", value, re.ASCII):
        # Hydra takes a backslash as it is, except before a quote.
        return "'" + re.sub(r"(\\*)('|\Z)", lambda match: 2 * match[1] + (match[2] and "\\'"), value) + "'"
    return "null" if value is None else text(value)
