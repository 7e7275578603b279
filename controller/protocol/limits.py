"""`umask` and `ulimit`, which carry over to the program from the shell that applied its spec, and from `setup`."""

import contextlib
import os
import resource
from collections.abc import Callable
from typing import NamedTuple, Optional

_BY_NAME = {
    name: getattr(resource, f"RLIMIT_{name}")
    for name in ["AS", "CORE", "CPU", "DATA", "FSIZE", "MEMLOCK", "NOFILE", "NPROC", "RSS", "STACK"]
}
_RESOURCES = sorted({value for name, value in vars(resource).items() if name.startswith("RLIMIT_")})


class Limits(NamedTuple):
    umask: Optional[int] = None
    resources: tuple[tuple[int, ...], ...] = ()  # each with its soft limit, and perhaps its hard one

    @classmethod
    def of_this_process(cls) -> "Limits":
        umask = os.umask(0o077)
        os.umask(umask)
        return cls(umask, tuple((each, *resource.getrlimit(each)) for each in _RESOURCES))

    def changed_from(self, before: "Limits") -> "Limits":
        changed = tuple(each for each in self.resources if each not in before.resources)
        return Limits(None if self.umask == before.umask else self.umask, changed)

    def over(self, under: "Limits") -> "Limits":
        return Limits(under.umask if self.umask is None else self.umask, (*under.resources, *self.resources))

    def soft(self, wanted: Callable[[str], bool]) -> "Limits":
        """Return only the soft limits, as Slurm passes them on, and only those whose names are `wanted`."""
        chosen = {value for name, value in _BY_NAME.items() if wanted(name)}
        return self._replace(resources=tuple((each, soft) for each, soft, _ in self.resources if each in chosen))

    def unmet(self) -> dict[int, tuple[int, int]]:
        """Return the soft and hard limits that this process would have to set, by resource.

        A soft limit goes no higher than this node's hard one.
        """
        present = {each: resource.getrlimit(each) for each, *_ in self.resources}
        wanted = dict(present)
        for each, soft, *given in self.resources:
            hard = given[0] if given else wanted[each][1]
            is_too_high = hard != resource.RLIM_INFINITY and not 0 <= soft <= hard
            wanted[each] = (hard if is_too_high else soft, hard)
        return {each: limits for each, limits in wanted.items() if limits != present[each]}

    def impose_resources(self) -> None:
        """Set this process's limits, as far as it may."""
        for each, limits in self.unmet().items():
            with contextlib.suppress(OSError, ValueError):
                resource.setrlimit(each, limits)
