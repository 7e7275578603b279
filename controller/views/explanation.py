"""What a run is doing, what it has cost, and what ctl will do next."""

from collections.abc import Iterable
from typing import NamedTuple

from controller.model import resolve
from controller.model.run import Run
from controller.model.sweep import Sweep
from controller.model.units import format_age
from controller.plan import nodes, reasons
from controller.plan.retention import collect_at
from controller.plan.sweeps import Members
from controller.protocol import files
from controller.protocol.budget import Budget, budgets
from controller.protocol.phases import BLOCKED_BY_DEPENDENCY, OVER, Phase, Reason
from controller.protocol.records import ERRORS, Attempt
from controller.reconcile.driver import Driver
from controller.reconcile.pipeline import Pipeline
from controller.store.store import Store
from controller.views import costs

_LAST_LINES = 15


class Explanation(NamedTuple):
    next_step: str
    never_starts: bool
    estimate: float | None  # Slurm's, of the start
    budgets: list[Budget]
    gpu_hours: float
    gpu_hours_lost: float | None  # None where ctl cannot see the checkpoints
    failed_rank: int | None
    last_lines: list[str]
    avoided_nodes: list[str]
    seconds: dict[str, float]  # by what the run was doing
    granted: list[str]
    waste: list[str]


class Explainer:
    """Explains runs, for `ctl describe` and the dashboard."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def explain(self, run: Run) -> Explanation:
        now, own = self._store.workspace.now(), run.submission
        policy = resolve.policy(run.definition)
        waiting = own if own and own.is_waiting and own.stop_time is None else None
        estimate = self._store.last_pass.estimates.get(waiting.token) if waiting else None
        step, needs_controller = _next_step(run, now)
        if needs_controller and not Driver(self._store).service():
            step += "; no service is running, so this waits for ctl serve, ctl wait or ctl reconcile"
        failed = run.attempts[-1] if run.attempts and run.attempts[-1].outcome in ERRORS else None
        is_blind = policy.checkpoint is not None and not policy.checkpoint.path
        return Explanation(
            next_step=step,
            never_starts=bool(waiting and reasons.never_starts(waiting.reason)),
            estimate=estimate if estimate and estimate > now else None,
            budgets=budgets(run.charged, policy, len(run.false_starts)),
            gpu_hours=sum(each.gpu_hours(now) for each in run.attempts),
            gpu_hours_lost=None
            if is_blind
            else sum(each.gpus * costs.unsaved_seconds(run, each) for each in run.attempts) / 3600,
            failed_rank=failed.failed_rank if failed else None,
            last_lines=_last_lines(run, failed) if failed else [],
            avoided_nodes=[] if run.phase in OVER else sorted(nodes.avoided(self._store.get("strikes", {}), now)),
            seconds=costs.time_split(run, now),
            granted=list(costs.granted(run)),
            waste=list(costs.waste(run, now)),
        )

    def gpu_hours(self, sweep: Sweep) -> float:
        """Return how much of its budget a sweep has spent."""
        now, members = self._store.workspace.now(), Members.of(self._store.runs.of_sweep(sweep.name))
        return sum(attempt.gpu_hours(now) for attempt in members.paid_attempts)

    def predecessors(self, work: Run | Sweep) -> list[str]:
        """Return what it comes after or follows, each as `job/NAME` or `sweep/NAME`."""
        followed = [work.spec.checkpoints_of.job] if isinstance(work, Sweep) and work.spec.checkpoints_of else []
        names = work.after if isinstance(work, Run) else work.trial.spec.after_names
        return list(map(Pipeline(self._store).reference, [*names, *followed]))

    def stale(self, works: Iterable[Run | Sweep]) -> list[str]:
        """Return why each is stale, or "" for one that is not."""
        return list(map(Pipeline(self._store).stale_because, works))


def _last_lines(run: Run, attempt: Attempt) -> list[str]:
    logs = (run.folder.log(attempt.number, attempt.failed_rank or 0), run.folder.runner_log(attempt.number))
    return next(filter(None, (files.last_lines(log, _LAST_LINES) for log in logs)), [])


def _next_step(run: Run, now: float) -> tuple[str, bool]:
    """Return what happens next in words, and whether it takes a controller."""
    if run.phase in OVER:
        return _after_the_end(run, now)
    if run.reason == Reason.BUDGET_SPENT:
        return "nothing, until budget.gpuHours is raised", False
    if run.phase is Phase.SUSPENDED:
        return f"nothing, until ctl resume {'sweep/' + run.sweep if run.held else run.job}", False
    if run.reason == Reason.STOPPING:
        return "it stops once the program has saved", False
    if run.reason == Reason.BACK_OFF:
        return f"ctl submits it again in {format_age(run.not_before - now)}", True
    if run.reason in BLOCKED_BY_DEPENDENCY:
        return "nothing, until the Jobs in `after` succeed; ctl retry continues one that failed", False
    if run.submission is None or run.reason in (Reason.SUBMITTING, Reason.AWAITING_RECORD, Reason.RESTARTING):
        steps: dict[str, str] = {
            Reason.SUBMITTING: "ctl looks for the job, and submits again if it is not there",
            Reason.AWAITING_RECORD: "ctl waits up to 2m for its end record, and counts it as Lost without one",
            Reason.RESTARTING: "it starts again, from its newest checkpoint",
        }
        requeues = (
            run.reason == Reason.RESTARTING
            and resolve.policy(run.definition).requeue
            and run.attempts[-1].outcome not in ERRORS
        )
        is_in_place = run.reason == Reason.RESTARTING and run.attempts[-1].restarts_in_place
        return steps.get(run.reason, "ctl submits it as soon as it may"), not (requeues or is_in_place)
    if (attempt := run.open_attempt) is None:
        if run.submission.is_held_by_person:
            return f"nothing, until its job is released, as by scontrol release {run.job_id}", False
        if reasons.never_starts(run.submission.reason):
            return "nothing: it can never start; edit the spec and apply it, and ctl changes the queued job", False
        return "it starts when the scheduler has room for it", False
    return _while_running(run, attempt, now), False


def _while_running(run: Run, attempt: Attempt, now: float) -> str:
    policy = resolve.policy(run.definition)
    limit = attempt.time_limit or run.request.time
    if attempt.warned:
        return "ctl waits for the program to save and exit"
    if not limit:
        return "it runs until it ends or is interrupted"
    left = attempt.start_time + limit - now
    if policy.checkpoint:
        return (
            f"ctl sends it {policy.signal} in {format_age(left - policy.lead(limit))}, before its time limit, "
            "and then continues it"
        )
    return (
        f"it reaches its time limit in {format_age(left)}, "
        f"and then {'fails' if policy.timeouts == 0 else 'starts again'}"
    )


def _after_the_end(run: Run, now: float) -> tuple[str, bool]:
    if run.collected:
        return "nothing; its folder has been collected", False
    if not run.current:
        return f"nothing; it is an earlier run, which ctl export {run.id} DIR can bring back", False
    steps = {
        Phase.SUCCEEDED: [],
        Phase.EARLY_STOPPED: [],
        Phase.FAILED: [f"fix the spec and apply it; or fix something else, and ctl retry {run.job}"],
    }.get(run.phase, [f"ctl retry {run.job} continues it; ctl rerun {run.job} starts it anew"])
    if (due := collect_at(run)) is not None:
        steps.insert(0, f"ctl removes its folder in {format_age(due - now)}")
    return "; ".join(steps) or "nothing; it is done", due is not None
