"""Choosing Profiles, and laying their defaults under a Job."""

from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from controller.model.definition import Profile
from controller.model.errors import CtlError
from controller.protocol.codec import Doc
from controller.protocol.values import is_as_typed

_MEMORY = ("memory", "memoryPerGpu", "memoryPerCpu")


class Layers(NamedTuple):
    """Several Profiles as one."""

    settings: Doc  # storage, backend and rest
    defaults: Doc
    origins: Doc


def detect(profiles: Mapping[str, Profile], machine: Mapping[str, str]) -> str:
    def matches(profile: Profile) -> bool:
        patterns = profile.spec.get("match") or {}
        return bool(patterns) and all(fnmatchcase(machine[fact], pattern) for fact, pattern in patterns.items())

    priorities = {name: profile.spec.get("priority") or 0 for name, profile in profiles.items() if matches(profile)}
    best = sorted(name for name, priority in priorities.items() if priority == max(priorities.values()))
    if len(best) > 1:
        raise CtlError(f"Profiles {' and '.join(best)} all match this machine; give one a higher priority")
    return best[0] if best else "default" if "default" in profiles else ""


def lineage(profiles: Mapping[str, Profile], name: str) -> list[Profile]:
    """The Profile and those that it extends, base first."""
    chain: list[str] = []
    while name:
        if name in chain:
            raise CtlError(f"Profiles extend each other in a circle: {' > '.join([*chain, name])}")
        if name not in profiles:
            raise CtlError(f'there is no Profile "{name}"; known: {", ".join(sorted(profiles)) or "none"}')
        chain.append(name)
        name = profiles[name].spec.get("extends") or ""
    return [profiles[name] for name in reversed(chain)]


def stack(profiles: Mapping[str, Profile], *names: str) -> Layers:
    layers = Layers({}, {}, {})
    for profile in {each.name: each for name in names for each in lineage(profiles, name)}.values():
        settings = {key: profile.spec[key] for key in ("storage", "backend", "rest") if key in profile.spec}
        defaults = profile.spec.get("defaults") or {}
        if "notify" in profile.spec:
            defaults = {**defaults, "notify": profile.spec["notify"]}
        origins = dict.fromkeys([*settings, *_leaves(defaults)], profile.name)
        layers = Layers(layers.settings | settings, overlay(layers.defaults, defaults), layers.origins | origins)
    return layers


def overlay(under: Doc, over: Doc, within: str = "") -> Doc:
    """Maps merge, anything else replaces, and a null removes."""
    merged = dict(under)
    if within == "resources" and any(over.get(field) for field in _MEMORY):
        merged = {field: value for field, value in merged.items() if field not in _MEMORY}
    for key, value in over.items():
        if within in ("env", "params", "files", "secrets", "args") and (value is not None or within != "secrets"):
            merged[key] = value  # the user's own data, in which a null means something
        elif value is None:
            merged.pop(key, None)
        elif isinstance(value, dict):
            below = merged.get(key)
            merged[key] = overlay(below if isinstance(below, dict) else {}, value, key)
        else:
            merged[key] = value
    return merged


def credit(layers: Layers, written: Doc, spec: Doc) -> Doc:
    """The fields that a Profile supplied, each with that Profile's name."""
    inherited = (set(_leaves(spec)) - set(_leaves(written))) | set(layers.settings)
    return {path: name for path, name in layers.origins.items() if path in inherited}


def _leaves(data: Any, prefix: str = "") -> Iterator[str]:
    for key, value in data.items():
        if isinstance(value, dict) and value and not is_as_typed(value):
            yield from _leaves(value, f"{prefix}{key}.")
        else:
            yield prefix + key
