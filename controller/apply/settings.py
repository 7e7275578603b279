"""From a command line's `--set`, `--grid` and `{NAME}` to a spec. These are pure functions."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from controller.manifests import reader
from controller.model.errors import CtlError
from controller.model.spec.fields import merged_data, with_value
from controller.model.spec.sweep import SweepSpec
from controller.protocol.codec import Doc
from controller.protocol.values import param_values, placeholders

_MEMORY_FIELDS = ("memory", "memoryPerGpu", "memoryPerCpu")


def with_setting(spec: Doc, setting: str) -> Doc:
    """Return a Job's or a Sweep's spec with `PATH=VALUE` set. In a Sweep, a Job's field goes to the template."""
    path, equals, value = setting.partition("=")
    parts = path.removeprefix("spec.").split(".")
    if not equals or not all(parts):
        raise CtlError(f"--set {setting}: write PATH=VALUE, as in params.lr=1e-4")
    if "template" in spec and parts[0] not in SweepSpec.fields():
        parts = ["template", *parts]
    if parts[-1] in _MEMORY_FIELDS and parts[-2:-1] == ["resources"]:
        job = spec.get("template", spec)
        job["resources"] = {key: each for key, each in job.get("resources", {}).items() if key not in _MEMORY_FIELDS}
    for axes in (spec.get("grid", {}), spec.get("ranges", {})) if parts[:2] == ["template", "params"] else ():
        axes.pop(parts[-1], None)  # which would override it
    return with_value(spec, ".".join(parts), _value(value))


def _value(typed: str) -> Any:
    """Return a value as YAML would read it if it is a list, a map or quoted, and otherwise as it is typed."""
    if not typed.startswith(("[", "{", '"', "'")):
        return reader.scalar(typed) if typed else ""
    documents, problems = reader.read("--set", f"value: {typed}".encode(errors="surrogateescape"))
    if problems:
        raise CtlError(f"{typed}: {problems[0].message}")
    return documents[0].data["value"]


def with_axis(spec: Doc, setting: str) -> Doc:
    name, equals, values = setting.partition("=")
    if not equals or not values:
        raise CtlError(f"--grid {setting}: write NAME=A,B,C or NAME=FIRST..LAST")
    for field in ("grid", "ranges"):
        spec.get(field, {}).pop(name, None)
    if ends := re.fullmatch(r"(-?\d+)\.\.(-?\d+)", values):
        return dict(merged_data(spec, {"ranges": {name: {"from": int(ends[1]), "to": int(ends[2])}}}))
    if re.fullmatch(r"[-\d.e]+\.\.[-\d.e]+", values):
        raise CtlError(
            f"--grid {setting}: FIRST..LAST takes whole numbers; list these, or use --set ranges.{name}.step="
        )
    listed = _value(values) if values.startswith("[") else list(map(_value, values.split(",")))
    return dict(merged_data(spec, {"grid": {name: listed}}))


def with_params(command: Sequence[str], spec: Doc) -> list[str]:
    """Return the command with each `{NAME}` of a param made a placeholder. Other braces stay as they are."""
    parts = (
        spec.get("template", spec).get("params"),
        spec.get("grid"),
        spec.get("ranges"),
        spec.get("search", {}).get("space"),
    )
    known = {name for part in parts for name in param_values(part or {})}
    return [
        re.sub(
            r"(?<![${])\{([\w.-]+)\}",
            lambda match: f"${{{{ params.{match[1]} }}}}" if f"params.{match[1]}" in known else match[0],
            word,
        )
        for word in command
    ]


def unused_params(spec: Doc, settings: Sequence[str]) -> Iterator[str]:
    used = {name.removeprefix("...") for _, name in placeholders(spec)}
    for path in (each.partition("=")[0] for each in settings if each.startswith("params.")):
        if not used & {"flags", "overrides"} and not any(
            f"{path}.".startswith(f"{name}.") or name.startswith(f"{path}.") for name in used
        ):
            yield f"nothing in the spec uses {path}; write {{{path.removeprefix('params.')}}} in the command"
