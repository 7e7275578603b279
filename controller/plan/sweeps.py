"""A sweep's next step, from its trials."""

import itertools
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from controller.model.definition import digest
from controller.model.run import Role, Run
from controller.model.sweep import Best, Sweep, grid_points, pool_name, promoted_name, trial_name
from controller.plan import edits, search
from controller.plan.edits import DesiredJob
from controller.plan.status import Status
from controller.protocol.codec import Doc
from controller.protocol.phases import OVER, WAITING_FOR_DEPENDENCY, Phase, Reason

FIRST_TRIALS = 5  # if this many fail before any succeeds, the fault is the template's
_WINDOW = 4  # trials at a time, for a search that learns from results and has no maxParallel


class Members(NamedTuple):
    trials: list[Run]
    pool: Run | None = None
    promoted: Run | None = None

    @classmethod
    def of(cls, runs: Sequence[Run]) -> "Members":
        trials = sorted((run for run in runs if run.role is Role.TRIAL), key=lambda run: run.position)
        others = {run.role: run for run in runs if run.role is not Role.TRIAL}
        return cls(trials, others.get(Role.POOL), others.get(Role.PROMOTED))


def loss(sweep: Sweep, run: Run) -> float | None:
    """The trial's value, turned so that less is better. None can never win."""
    goal = sweep.spec.objective
    if run.phase is not Phase.SUCCEEDED or run.score is None or run.score.value is None or not goal:
        return None
    if run.score.objective != goal.key:  # collected before the objective was changed
        return None
    return -run.score.value if goal.goal == "maximize" else run.score.value


def ranked(sweep: Sweep, trials: Sequence[Run]) -> list[Run]:
    """Best first. A tie goes to the trial that finished first."""
    scored = [
        (value, run.finished or 0, run.position, run) for run in trials if (value := loss(sweep, run)) is not None
    ]
    return [each[-1] for each in sorted(scored, key=lambda each: each[:-1])]


def is_adaptive(sweep: Sweep) -> bool:
    return sweep.spec.search.method != "grid" or bool(sweep.spec.search.patience)


def points(sweep: Sweep) -> list[Doc]:
    """Return the points that should have a trial, after an edit."""
    still_covered = filter(search.Space(sweep.spec).coordinates, sweep.asked)
    chosen = still_covered if is_adaptive(sweep) else grid_points(sweep.spec)
    return list(itertools.islice(chosen, sweep.spec.search.max_trials or None))


def more_points(sweep: Sweep, trials: Sequence[Run]) -> list[Doc]:
    if not is_adaptive(sweep) or sweep.suspended or failed_early(sweep, trials) or out_of_patience(sweep, trials):
        return []
    room = (sweep.spec.search.max_trials or 1 << 30) - len(sweep.asked)
    if sweep.spec.search.learns_from_results:
        room = min(room, (sweep.spec.max_parallel or _WINDOW) - sum(run.phase not in OVER for run in trials))
    if room <= 0:
        return []
    results = {digest(run.point): loss(sweep, run) for run in trials}
    return search.propose(sweep.spec, sweep.asked, results, room)


def wanted_trials(sweep: Sweep, chosen: Sequence[Doc], first: int = 0) -> list[DesiredJob]:
    return [
        DesiredJob(
            trial_name(sweep.name, point, sweep.spec),
            sweep.trial,
            point=point,
            sweep=sweep.name,
            role=Role.TRIAL,
            position=at,
        )
        for at, point in enumerate(chosen, first)
    ]


def wanted_pool(sweep: Sweep) -> list[DesiredJob]:
    return [DesiredJob(pool_name(sweep.name), sweep.pool, sweep=sweep.name, role=Role.POOL)] if sweep.pool else []


def wanted_promotion(sweep: Sweep, trials: Sequence[Run]) -> list[DesiredJob]:
    if not sweep.promoted or any(run.phase not in OVER for run in trials) or not (order := ranked(sweep, trials)):
        return []
    point = {**order[0].point, **(sweep.spec.promote.params if sweep.spec.promote else {})}
    return [DesiredJob(promoted_name(sweep.name), sweep.promoted, point=point, sweep=sweep.name, role=Role.PROMOTED)]


def failed_early(sweep: Sweep, trials: Sequence[Run]) -> bool:
    first_failed = len(trials) >= FIRST_TRIALS and all(run.phase is Phase.FAILED for run in trials[:FIRST_TRIALS])
    return first_failed and not sweep.persist and not any(run.phase is Phase.SUCCEEDED for run in trials)


def out_of_patience(sweep: Sweep, trials: Sequence[Run]) -> bool:
    patience = sweep.spec.search.patience
    if not patience or not (order := ranked(sweep, trials)):
        return False
    since = order[0].finished or 0
    return bool(sum(run.phase in OVER and (run.finished or 0) > since for run in trials) >= patience)


def steer(sweep: Sweep, members: Members) -> list[Run]:
    """The members that must change: held or let go, kept or given up, and the pool started or released."""
    hold = failed_early(sweep, members.trials)
    keep = sweep.spec.retain and sweep.spec.retain.best
    intact = [run for run in members.trials if not run.collected] if keep else []
    places = {run.id: place for place, run in enumerate(ranked(sweep, intact))}
    changed = []
    for run in filter(None, (*members.trials, members.promoted)):
        # After early failures, trials that have started run on. If one succeeds, so does the sweep.
        held = run.phase not in OVER and (sweep.suspended or (hold and not edits.is_under_way(run)))
        kept = places[run.id] < keep if keep and run.id in places else None
        if (held, kept) != (run.held, run.keep) and not run.collected:
            changed.append(run.edited(held=held, keep=kept))
    if pool := members.pool:
        work = any(map(_needs_slots, members.trials))
        if pool.phase is Phase.SUCCEEDED:  # it ran dry and left, and comes back only for a trial that can start
            if any(run.submission and run.phase not in OVER for run in members.trials):
                changed.append(edits.retried(pool, sweep.context)._replace(suspended=False))
        elif pool.suspended == work and pool.phase not in OVER:
            changed.append(pool.edited(suspended=not work))
    return changed


def conclude(sweep: Sweep, members: Members) -> Sweep:
    order = ranked(sweep, members.trials)
    best = Best(order[0].job, order[0].point, order[0].score.value or 0.0) if order and order[0].score else None
    phase, reason, message = _status(sweep, members, best)
    return sweep._replace(phase=phase, reason=reason, message=message, best=best, observed=sweep.generation)


def _needs_slots(run: Run) -> bool:
    waits_for_others = run.reason in WAITING_FOR_DEPENDENCY
    return run.phase not in OVER and run.phase is not Phase.SUSPENDED and not waits_for_others


def _status(sweep: Sweep, members: Members, best: Best | None) -> Status:
    counts = Counter(run.phase for run in members.trials)
    unfinished = len(members.trials) - sum(counts[phase] for phase in OVER)
    if unfinished and (pool := members.pool) and pool.phase in (Phase.FAILED, Phase.CANCELLED):
        return Status(pool.phase, pool.reason, f"its pool: {pool.message}")
    for phase in (Phase.RUNNING, Phase.QUEUED, Phase.PENDING):
        if counts[phase]:
            waiting = members.pool or next(run for run in members.trials if run.phase is phase)
            if unfinished < len(members.trials) or phase is Phase.RUNNING:
                return Status(Phase.RUNNING)
            return Status(phase, waiting.reason, waiting.message)
    if failed_early(sweep, members.trials):
        first = members.trials[0]
        return Status(
            Phase.FAILED,
            Reason.FIRST_TRIALS_FAILED,
            f"the first {FIRST_TRIALS} trials failed; {first.job}: {first.message}",
        )
    if unfinished or (sweep.suspended and sweep.phase not in OVER):
        return Status(Phase.SUSPENDED, Reason.SUSPENDED)
    if best and (promoted := members.promoted) and promoted.phase is not Phase.SUCCEEDED:
        phase = promoted.phase if promoted.phase in (*OVER, Phase.SUSPENDED) else Phase.RUNNING
        return Status(phase, Reason.PROMOTED, f"{promoted.job} is {promoted.phase}" + _because(promoted))
    return _ending(sweep, members.trials, counts, best)


def _ending(sweep: Sweep, trials: list[Run], counts: Counter[Phase], best: Best | None) -> Status:
    message = ", ".join(f"{counts[phase]} {phase.lower()}" for phase in Phase if counts[phase])
    if best:  # in a search, trials that fail are part of the answer
        reason = Reason.OUT_OF_PATIENCE if out_of_patience(sweep, trials) else Reason.SUCCEEDED
        return Status(Phase.SUCCEEDED, reason, f"{message}; best is {best.name} with {best.value:g}")
    if failed := next((run for run in trials if run.phase is Phase.FAILED), None):
        return Status(Phase.FAILED, Reason.TRIALS_FAILED, f"{message}; {failed.job}{_because(failed)}")
    if counts[Phase.CANCELLED]:
        return Status(Phase.CANCELLED, Reason.CANCELLED, message)
    if sweep.spec.objective and trials and trials[0].score:
        return Status(
            Phase.FAILED, Reason.NO_RESULT, f"no trial gave a value; {trials[0].job}: {trials[0].score.problem}"
        )
    return Status(Phase.SUCCEEDED, Reason.SUCCEEDED, message)


def _because(run: Run) -> str:
    return f": {run.message}" if run.message else ""
