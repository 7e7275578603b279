"""What an apply is asked to do, and what it reports of each object."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from controller.apply.run_contexts import Checkout
from controller.model.definition import Origin
from controller.plan import edits
from controller.protocol.codec import Doc
from controller.sources import folder


class Options(NamedTuple):
    choice: str = ""
    prunes: Callable[[Origin], bool] | None = None
    allow_empty: bool = False
    dry_run: bool = False
    checkout: Checkout | None = None
    flag: str = "--"  # how the caller spells its options
    actor: str = ""  # who is applying, if that is not simply the user
    environment: Mapping[str, str] | None = None  # for new runs, instead of this process's
    is_preview: bool = False  # for `ctl diff`, which may show what a push of these files would do

    @classmethod
    def of(
        cls,
        paths: Sequence[str] = (),
        *,
        restart: bool = False,
        keep_run: bool = False,
        prune: bool = False,
        allow_empty: bool = False,
        dry_run: bool = False,
    ) -> "Options":
        """Return the options for `ctl apply`'s flags. Raises ValueError for flags that cannot go together."""
        if restart and keep_run:
            raise ValueError("choose one of --restart and --keep-run")
        if prune and ("-" in paths or not paths):
            raise ValueError("--prune needs files or folders, and cannot go with standard input")
        places = tuple(folder.place(path).rstrip("/") + "/" for path in paths)

        def is_under_paths(origin: Origin) -> bool:
            return not origin.source and bool(origin.file) and f"{origin.file}/".startswith(places)

        choice = edits.RESTART if restart else edits.KEEP_RUN if keep_run else ""
        return cls(choice, is_under_paths if prune else None, allow_empty, dry_run)


class Change(NamedTuple):
    kind: str
    name: str
    verb: str  # created, configured, unchanged or pruned
    effect: str = ""
    before: Doc | None = None
    after: Doc | None = None

    def __str__(self) -> str:
        return f"{self.kind}/{self.name} {self.verb}"
