"""`umask` and `ulimit`, which carry over from `setup` to the program, on whichever node that runs."""

import contextlib
import os
import resource
from typing import NamedTuple, Optional

_RESOURCES = sorted({value for name, value in vars(resource).items() if name.startswith("RLIMIT_")})


class Limits(NamedTuple):
    umask: Optional[int] = None
    resources: tuple[list[int], ...] = ()  # each with its soft and its hard limit

    @classmethod
    def of_this_process(cls) -> "Limits":
        umask = os.umask(0o077)
        os.umask(umask)
        return cls(umask, tuple([each, *resource.getrlimit(each)] for each in _RESOURCES))

    def changed_from(self, before: "Limits") -> "Limits":
        changed = tuple(each for each in self.resources if each not in before.resources)
        return Limits(None if self.umask == before.umask else self.umask, changed)

    def impose_resources(self) -> None:
        for each, soft, hard in self.resources:
            with contextlib.suppress(OSError, ValueError):
                resource.setrlimit(each, (soft, hard))
