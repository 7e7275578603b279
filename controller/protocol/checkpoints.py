"""Finding a run's checkpoints, and choosing those that may be removed.

The program writes them, on any node. The runner reads them when an attempt starts and ends and when it applies
`retain`; the controller reads them for `checkpointsOf` and `after`.
"""

import functools
import glob
import os
from collections.abc import Iterator
from typing import NamedTuple, Optional

from . import checkpoint_names, files
from .order import Checkpointing
from .run_folder import RunFolder
from .values import Values, fill, text


class Checkpoint(NamedTuple):
    """One whole checkpoint, which may be several files. `path` is the last of them, and is what the program gets."""

    path: str
    time: float
    members: tuple[str, ...]


class Checkpoints:
    """The matches of `checkpoint.path` at one moment.

    There can be many thousands, so each is examined only if need be.
    """

    def __init__(self, rules: Optional[Checkpointing], folder: RunFolder, values: Values) -> None:
        self._rules = rules or Checkpointing()
        self._folder = folder
        self._markers = tuple(filter(None, (self._rules.complete_when, self._rules.incomplete_when)))
        self._stamp = functools.cache(files.stamp)
        literal = {name: glob.escape(text(value)) for name, value in values.items()} if self._rules.path else {}
        pattern = os.path.join(glob.escape(folder.path), os.path.expanduser(fill(self._rules.path, literal)))
        found = map(os.path.normpath, files.matches(pattern)) if self._rules.path else ()
        self._paths = [path for path in found if not path.endswith(self._markers) or os.path.isdir(path)]

    def newest_first(self) -> Iterator[Checkpoint]:
        groups = checkpoint_names.group(self._paths)
        if self._rules.order_by == "mtime":
            groups = [sorted(members, key=self._written) for members in groups]
            groups.sort(key=lambda members: self._written(members[-1]))
        for members, before in reversed(list(zip(groups, [[], *groups]))):
            # Names with no number, such as last.pt and best.pt, are each a checkpoint or else always rewritten
            # together.
            is_numbered = any(
                map(str.isdigit, members[0].removeprefix(os.path.commonpath([members[0], self._folder.path])))
            )
            whole = list(filter(self._is_complete, members))
            if whole and (not is_numbered or (whole == members and not checkpoint_names.lacks_parts(members, before))):
                yield Checkpoint(whole[-1], max(map(self._written, whole)), tuple(whole))

    def newest(self, suspect: Optional[tuple[str, float]] = None) -> Optional[Checkpoint]:
        """Return the newest, passing over one that kills the program unless that would mean starting from nothing."""
        found = self.newest_first()
        first = next(found, None)
        return next(found, first) if first and (first.path, first.time) == suspect else first

    @property
    def doubt(self) -> str:
        """Why `retain.checkpoints` removes nothing, if the names leave it unclear what one checkpoint is."""
        pair = " and ".join(map(os.path.basename, checkpoint_names.unclear_pair(self._paths)))
        remedy = "name the numbers, as in step40_rank0, or give each checkpoint a folder"
        return pair and f"retain.checkpoints keeps all, since {pair} could be parts of one checkpoint; {remedy}"

    def surplus(self, in_use: Optional[str] = None) -> list[str]:
        """Return the files of the checkpoints beyond `retain.checkpoints` that nothing needs, oldest first."""
        run_dir, keep = self._folder.path, self._rules.keep
        if not keep or self.doubt:
            return []
        # A link such as `latest` is a second name, not a second checkpoint, and what it names must stay.
        links = set(filter(os.path.islink, self._paths))
        spared = {os.path.realpath(path) for path in (*links, in_use) if path}
        ours = (f"{run_dir}/logs/", f"{run_dir}/.ctl/")
        real = [each for each in self.newest_first() if each.path not in links and not f"{each.path}/".startswith(ours)]
        holds = self._folder.holds()
        return [
            path
            for each in reversed(real[keep:])
            if spared.isdisjoint(map(os.path.realpath, each.members))
            and not any(hold.covers(each.members) for hold in holds)
            for path in each.members
            if files.is_inside(path, run_dir)
        ]

    def _is_complete(self, path: str) -> bool:
        stamp = self._stamp(path)
        if stamp is None or not (files.names(path, hidden_too=True) if stamp.is_folder else stamp.size):
            return False
        stem, done, unfinished = path + "/" * stamp.is_folder, self._rules.complete_when, self._rules.incomplete_when
        return (not done or files.exists(stem + done)) and not (unfinished and files.exists(stem + unfinished))

    def _written(self, path: str) -> float:
        """Return when it was last written. A folder's own time misses files that are rewritten in place."""
        stamp = self._stamp(path)
        inner = [self._stamp(f"{path}/{name}") for name in files.names(path)] if stamp and stamp.is_folder else []
        return max((each.time for each in (stamp, *inner) if each), default=0)
