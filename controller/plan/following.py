"""Which checkpoints a sweep with `checkpointsOf` evaluates."""

import math
from collections.abc import Sequence

from controller.model.run import Run
from controller.model.sweep import Following
from controller.plan.pipelines import version_of_run
from controller.protocol.checkpoints import Checkpoint
from controller.protocol.phases import OVER

_SETTLED_SECONDS = 30.0


def follow(before: Following, run: Run, found: Sequence[Checkpoint], every: int, now: float) -> Following:
    """Return what is known once these checkpoints, oldest first, have been seen."""
    known = before if before.run == run.id else Following(run.id, run.folder.path)
    rules, is_over = run.definition.spec.checkpoint, run.phase in OVER and run.observed == run.generation
    is_marked = rules is not None and bool(rules.complete_when or rules.incomplete_when)
    if found and not is_marked and not is_over and now - found[-1].time < _SETTLED_SECONDS:
        found = found[:-1]  # it may still be being written
    new = [each.path for each in found if each.path not in known.seen]
    chosen = [path for count, path in enumerate(new, len(known.seen) + 1) if count % every == 0]
    last = [found[-1].path] if is_over and found else []
    taken = tuple(dict.fromkeys([*known.chosen, *chosen, *last]))
    # An evaluation may itself write into a checkpoint's folder, so only a run that was continued is suspected.
    continued = run.charged[0].start_time if run.epoch and run.charged else math.inf
    return known._replace(
        version=version_of_run(run) if is_over else "",
        seen=(*known.seen, *new),
        chosen=taken,
        written=known.written | {each.path: continued for each in found if each.time > continued},
        is_complete=is_over,
    )
