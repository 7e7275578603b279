"""Keeping `retain` off the checkpoints and folders that unfinished work needs.

A hold is a file in the folder of the run that has them, since its runner removes old checkpoints with no controller.
"""

import os
from collections.abc import Iterator

from controller.model.run import Run
from controller.protocol import files
from controller.protocol.codec import Doc, encode
from controller.protocol.phases import WITH_RESULT, Phase
from controller.protocol.run_folder import Hold, RunFolder
from controller.protocol.values import fill, placeholders
from controller.reconcile.cache import Cache


def update(cache: Cache) -> None:
    """Write the holds that work in hand needs, and remove those of work that has succeeded or gone."""
    before: Doc = cache.store.get("holds", {})
    wanted = {path: encode(hold) for path, hold in _wanted(cache).items()}
    wanted |= {path: hold for path, hold in before.items() if _rests_unfinished(cache, os.path.basename(path))}
    if wanted != before:
        for path in (path for path in wanted if wanted[path] != before.get(path)):
            files.write_json(path, {"paths": [], **wanted[path]})
        for path in before.keys() - wanted.keys():
            files.discard(path)
        cache.store.set("holds", wanted)


def _wanted(cache: Cache) -> dict[str, Hold]:
    """Return the holds by their files, each of which is named for the run or the sweep that holds."""
    holds: dict[str, Hold] = {}
    for run in cache.runs.values():
        if (run.inputs or run.definition.spec.checkpoint or "checkpoint" in run.point) and _is_unfinished(run):
            for folder, path in _needs(run):
                file = _file(folder, run.sweep or run.id)
                holds[file] = Hold(tuple(dict.fromkeys([*holds.get(file, Hold()).paths, path])))
    for sweep in cache.sweeps.values():
        if sweep.awaits_checkpoints and sweep.following.folder:
            file = _file(sweep.following.folder, sweep.name)
            holds[file] = holds.get(file, Hold())._replace(all_but=sweep.following.seen[:-1])
    return holds


def _needs(run: Run) -> Iterator[tuple[str, str]]:
    """Yield the paths in other runs' folders that this run reads, each after that folder."""
    first = run.definition.spec.checkpoint.from_ if run.definition.spec.checkpoint else ""
    values = run.values if first else {}
    paths = [
        fill(first, values) if all(name in values for _, name in placeholders(first)) else "",
        run.point.get("checkpoint"),
        *(value for each in run.inputs for value in (each.folder, *each.values.values())),
    ]
    for path in (os.path.normpath(path) for path in paths if path and isinstance(path, str)):
        for root in (root for root in run.definition.roots if path.startswith(f"{root}/")):
            folder = f"{root}/{path.removeprefix(f'{root}/').partition('/')[0]}"
            if folder != run.folder.path and os.path.isdir(f"{folder}/.ctl/attempts"):
                yield folder, path


def _rests_unfinished(cache: Cache, holder: str) -> bool:
    """Return whether the holder is suspended or failed: out of the cache, but able to go on."""
    if holder in cache.runs or holder in cache.sweeps:
        return False
    if sweep := cache.store.sweeps.get(holder):
        return sweep.phase is not Phase.SUCCEEDED
    return any(map(_is_unfinished, cache.store.runs.by_id([holder]).values()))


def _is_unfinished(run: Run) -> bool:
    return run.current and run.phase not in WITH_RESULT


def _file(folder: str, holder: str) -> str:
    return f"{RunFolder(*os.path.split(folder)).holds_dir}/{holder}"
