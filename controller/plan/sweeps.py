"""A sweep's next step, from its trials."""

import itertools
import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from controller.model.run import Role, Run
from controller.model.sweep import Best, Sweep, grid_points, pool_name, promoted_name, trial_name
from controller.plan import edits, ranking, search
from controller.plan.edits import DesiredJob
from controller.plan.ranking import Group
from controller.plan.status import Status
from controller.protocol.codec import Doc
from controller.protocol.phases import OVER, WAITING_FOR_DEPENDENCY, Phase, Reason
from controller.protocol.records import Attempt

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

    @property
    def paid_attempts(self) -> list[Attempt]:
        """The attempts that count against the sweep's budget. A pool pays for its trials."""
        paying = filter(None, (*([self.pool] if self.pool else self.trials), self.promoted))
        return [attempt for run in paying for attempt in run.attempts]


def is_adaptive(sweep: Sweep) -> bool:
    return sweep.spec.search.method != "grid" or bool(sweep.spec.search.patience)


def points(sweep: Sweep) -> list[Doc]:
    """Return the points that should have a trial, after an edit."""
    spec = sweep.spec
    if is_adaptive(sweep):
        chosen = with_repeats(sweep, still_asked(sweep))
    elif spec.checkpoints_of:
        chosen = [{"checkpoint": path, **point} for path in sweep.following.chosen for point in grid_points(spec)]
    else:
        chosen = list(itertools.islice(grid_points(spec), spec.search.max_trials or None))
    return chosen[: spec.search.max_trials or None]


def still_asked(sweep: Sweep) -> list[Doc]:
    """Return the points that the search has chosen and that the sweep still covers."""
    covered = filter(search.Space(sweep.spec.searched).coordinates, sweep.asked)
    return list(itertools.islice(covered, _most_points(sweep)))


def with_repeats(sweep: Sweep, asked: Sequence[Doc]) -> list[Doc]:
    repeats = sweep.spec.repeats
    return [{**point, **repeat} for point in asked for repeat in repeats]


def _most_points(sweep: Sweep) -> int:
    return (sweep.spec.search.max_trials or 1 << 30) // len(sweep.spec.repeats)


def more_points(sweep: Sweep, trials: Sequence[Run]) -> list[Doc]:
    """Return the points that a search chooses next."""
    spec = sweep.spec
    is_stopped = sweep.suspended or failed_early(sweep, trials) or any(run.held for run in trials)
    if not is_adaptive(sweep) or is_stopped or out_of_patience(sweep, trials):
        return []
    room = _most_points(sweep) - len(sweep.asked)
    if spec.search.learns_from_results:
        free = (spec.max_parallel or _WINDOW) - sum(run.phase not in OVER for run in trials)
        room = min(room, math.ceil(free / len(spec.repeats)))
    return search.propose(spec.searched, sweep.asked, ranking.search_results(spec, trials), room) if room > 0 else []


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
    is_over = not sweep.awaits_checkpoints and all(run.phase in OVER for run in trials)
    if not sweep.promoted or not is_over or not (order := ranking.ranked(sweep.spec, trials)):
        return []
    point = {**order[0].trials[0].point, **(sweep.spec.promote.params if sweep.spec.promote else {})}
    return [DesiredJob(promoted_name(sweep.name), sweep.promoted, point=point, sweep=sweep.name, role=Role.PROMOTED)]


def failed_early(sweep: Sweep, trials: Sequence[Run]) -> bool:
    first_failed = len(trials) >= FIRST_TRIALS and all(run.phase is Phase.FAILED for run in trials[:FIRST_TRIALS])
    # A submitit script waits for each of its tasks, which need have nothing in common.
    is_scripted = sweep.trial.spec.python and sweep.trial.spec.python.submission
    return (
        first_failed
        and not sweep.persist
        and not is_scripted
        and not any(run.phase is Phase.SUCCEEDED for run in trials)
    )


def out_of_patience(sweep: Sweep, trials: Sequence[Run]) -> bool:
    patience = sweep.spec.search.patience
    if not patience or not (order := ranking.ranked(sweep.spec, trials)):
        return False
    since = max(run.finished or 0 for run in order[0].trials)
    return bool(sum(run.phase in OVER and (run.finished or 0) > since for run in trials) >= patience)


def budget_seconds(sweep: Sweep, members: Members, now: float) -> float:
    """Return how long the sweep's budget lasts at the present rate: 0 once it is spent, and for ever with none."""
    if not sweep.spec.budget.gpu_hours:
        return math.inf
    attempts = members.paid_attempts
    left = sweep.spec.budget.gpu_hours - sum(attempt.gpu_hours(now) for attempt in attempts)
    gpus = sum(attempt.gpus for attempt in attempts if attempt.outcome is None)
    return 0 if left <= 0 else 3600 * left / gpus if gpus else math.inf


def steer(sweep: Sweep, members: Members, now: float) -> list[Run]:
    """Return the members that must change: held or let go, kept or given up, and the pool started or released."""
    hold, is_stopped = failed_early(sweep, members.trials), sweep.suspended or not budget_seconds(sweep, members, now)
    keep = sweep.spec.retain and sweep.spec.retain.best
    intact = [run for run in members.trials if not run.collected] if keep else []
    places = {run.id: place for place, group in enumerate(ranking.ranked(sweep.spec, intact)) for run in _scored(group)}
    changed = []
    for run in filter(None, (*members.trials, members.promoted)):
        # After early failures, trials that have started run on. If one succeeds, so does the sweep.
        held = run.phase not in OVER and (is_stopped or (hold and not edits.is_under_way(run)))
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


def conclude(sweep: Sweep, members: Members, now: float) -> Sweep:
    """Return the sweep with its status and its best trial."""
    winner = next(iter(ranking.ranked(sweep.spec, members.trials)), None)
    best = Best(_scored(winner)[0].job, winner.params, winner.mean) if winner else None
    phase, reason, message = _status(sweep, members, best)
    if phase is Phase.SUSPENDED and not sweep.suspended and not budget_seconds(sweep, members, now):
        hours = sweep.spec.budget.gpu_hours
        reason, message = Reason.BUDGET_SPENT, f"its {hours:g} GPU-hours are spent; raise budget.gpuHours to go on"
    if phase is Phase.SUCCEEDED and winner and winner.shortfall:
        message += f", but {winner.shortfall}"
    return sweep._replace(phase=phase, reason=reason, message=message, best=best, observed=sweep.generation)


def _scored(group: Group) -> list[Run]:
    return [run for run in group.trials if run.phase is Phase.SUCCEEDED]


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
            if phase is Phase.RUNNING:
                return Status(Phase.RUNNING)
            if unfinished == len(members.trials):
                return Status(phase, waiting.reason, waiting.message)
            return Status(Phase.RUNNING, *((waiting.reason, waiting.message) if phase is Phase.PENDING else ()))
    if failed_early(sweep, members.trials):
        first = members.trials[0]
        return Status(
            Phase.FAILED,
            Reason.FIRST_TRIALS_FAILED,
            f"the first {FIRST_TRIALS} trials failed; {first.job}: {first.message}",
        )
    if unfinished or (sweep.suspended and sweep.phase not in OVER):
        alone = next((run.job for run in members.trials if run.suspended and run.phase not in OVER), "")
        whom = f"sweep/{sweep.name}" if sweep.suspended or not alone else alone
        return Status(Phase.SUSPENDED, Reason.SUSPENDED, f"ctl resume {whom} continues it")
    if sweep.awaits_checkpoints and sweep.spec.checkpoints_of:
        waiting_for = f"waits for checkpoints of {sweep.spec.checkpoints_of.job}"
        return Status(Phase.RUNNING if counts else Phase.PENDING, Reason.WAITING_FOR_CHECKPOINTS, waiting_for)
    if sweep.spec.checkpoints_of and not counts:
        return Status(Phase.FAILED, Reason.NO_RESULT, f"{sweep.spec.checkpoints_of.job} ended with no checkpoint")
    if best and (promoted := members.promoted) and promoted.phase is not Phase.SUCCEEDED:
        phase = promoted.phase if promoted.phase in (*OVER, Phase.SUSPENDED) else Phase.RUNNING
        return Status(phase, Reason.PROMOTED, f"{promoted.job} is {promoted.phase}" + _because(promoted))
    return _ending(sweep, members.trials, counts, best)


def _ending(sweep: Sweep, trials: list[Run], counts: Counter[Phase], best: Best | None) -> Status:
    message = ", ".join(
        f"{counts[phase]} {'stopped early' if phase is Phase.EARLY_STOPPED else phase.lower()}"
        for phase in Phase
        if counts[phase]
    )
    if best:  # in a search, trials that fail are part of the answer
        reason = Reason.OUT_OF_PATIENCE if out_of_patience(sweep, trials) else Reason.SUCCEEDED
        return Status(Phase.SUCCEEDED, reason, f"{message}; best is {best.name} with {best.value:g}")
    if failed := next((run for run in trials if run.phase is Phase.FAILED), None):
        return Status(Phase.FAILED, Reason.TRIALS_FAILED, f"{message}; {failed.job}{_because(failed)}")
    if counts[Phase.CANCELLED]:
        return Status(Phase.CANCELLED, Reason.CANCELLED, message)
    if sweep.spec.objective and trials and trials[0].score:
        return Status(
            Phase.FAILED,
            Reason.NO_RESULT,
            f"no trial gave a value; {trials[0].job}: {trials[0].score.problem or trials[0].message}",
        )
    return Status(Phase.SUCCEEDED, Reason.SUCCEEDED, message)


def _because(run: Run) -> str:
    return f": {run.message}" if run.message else ""
