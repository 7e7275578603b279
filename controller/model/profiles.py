"""Choosing Profiles, and laying their defaults under a Job."""

from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import NamedTuple

from controller.model.definition import Profile
from controller.model.errors import CtlError
from controller.model.spec.job import Defaults, JobSpec
from controller.model.spec.profile import Match, ProfileSpec
from controller.protocol.values import leaves


class Layers(NamedTuple):
    """Several Profiles merged into one."""

    settings: ProfileSpec  # without the fields that only choose a Profile or give defaults
    defaults: Defaults
    origins: dict[str, str]  # the Profile that gave each field, by the field's path

    def under(self, written: JobSpec) -> JobSpec:
        return written.over(self.defaults).without_nulls()


def detect(profiles: Mapping[str, Profile], machine: Match) -> str:
    """Return the name of the Profile that applies on a machine with these facts, or "" if none does."""

    def matches(profile: Profile) -> bool:
        patterns = profile.spec.match.without_nulls().data
        return bool(patterns) and all(fnmatchcase(machine.data[fact], pattern) for fact, pattern in patterns.items())

    priorities = {name: profile.spec.priority for name, profile in profiles.items() if matches(profile)}
    best = sorted(name for name, priority in priorities.items() if priority == max(priorities.values()))
    if len(best) > 1:
        raise CtlError(f"Profiles {' and '.join(best)} all match this machine; give one a higher priority")
    return best[0] if best else "default" if "default" in profiles else ""


def lineage(profiles: Mapping[str, Profile], name: str) -> list[Profile]:
    """Return the Profile and those that it extends, base first."""
    chain: list[str] = []
    while name:
        if name in chain:
            raise CtlError(f"Profiles extend each other in a circle: {' > '.join([*chain, name])}")
        if name not in profiles:
            raise CtlError(f'there is no Profile "{name}"; known: {", ".join(sorted(profiles)) or "none"}')
        chain.append(name)
        name = profiles[name].spec.extends
    return [profiles[name] for name in reversed(chain)]


def stack(profiles: Mapping[str, Profile], *names: str) -> Layers:
    """Merge these Profiles and those that they extend. Later ones win."""
    layers = Layers(ProfileSpec({}), Defaults({}), {})
    for profile in {each.name: each for name in names for each in lineage(profiles, name)}.values():
        spec, own = profile.spec, ProfileSpec
        settings = spec.without(own.match, own.priority, own.extends, own.defaults, own.notify).data
        defaults = spec.defaults
        if spec.notify or spec.removes(own.notify):
            defaults = defaults.replace(notify=spec.notify and spec.notify.data)
        origins = layers.origins | dict.fromkeys([*settings, *leaves(defaults.data)], profile.name)
        layers = Layers(
            ProfileSpec(layers.settings.data | settings), defaults.over(layers.defaults).without_nulls(), origins
        )
    return layers


def credit(layers: Layers, written: JobSpec, spec: JobSpec) -> dict[str, str]:
    """Return the fields that a Profile supplied, each with that Profile's name."""
    inherited = (set(leaves(spec.data)) - set(leaves(written.data))) | set(layers.settings.data)
    return {path: name for path, name in layers.origins.items() if path in inherited}
