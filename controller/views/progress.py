"""Whether work is done, and what it will need a controller for."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from controller.model import resolve
from controller.model.run import Run
from controller.model.sweep import Sweep, pool_name, promoted_name
from controller.plan.reasons import never_starts
from controller.protocol.budget import may_leave_after_errors
from controller.protocol.phases import BLOCKED_BY_DEPENDENCY, OVER, Phase, Reason
from controller.reconcile.driver import Driver
from controller.store.store import Store
from controller.views.selection import reference

Work = Run | Sweep

_MOST_LINES = 5
_NOT_SUBMITTED = (Reason.SUBMITTING, Reason.SUBMIT_LIMIT, Reason.SUBMIT_DEFERRED)


class Report(NamedTuple):
    """What came of a change, once a pass has acted on it."""

    errors: list[str]
    warnings: list[str]
    notes: list[str]


class Progress:
    """Says how far work has come, and what stands in its way."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def reload(self, references: Sequence[str]) -> dict[str, Work | None]:
        """Return Jobs and Sweeps as they are now, with None for one that has been deleted."""
        names = [each.partition("/")[2] for each in references]
        with self._store.reading():
            runs = self._store.runs.current(names)
            return {
                each: self._store.sweeps.get(name) if each.startswith("sweep/") else runs.get(name)
                for each, name in zip(references, names, strict=True)
            }

    def counts(self, sweep: str) -> Counter[str]:
        """Count a sweep's trials by phase, or with no name, the Jobs outside sweeps."""
        return self._store.runs.counts(sweep)

    def noteworthy_members(self, sweep: Sweep, limit: int) -> list[Run]:
        """Return a sweep's pool, its promoted Job and its first failed trials."""
        others = self._store.runs.current([pool_name(sweep.name), promoted_name(sweep.name)]).values()
        runs = [
            *(run for run in others if run.phase is not Phase.SUSPENDED),
            *self._store.runs.failed_in(sweep.name)[:limit],
        ]
        return list({run.id: run for run in runs}.values())

    def report(self, references: Sequence[str]) -> Report:
        driver, works = Driver(self._store), [work for work in self.reload(references).values() if work]
        troubled = [
            f"{reference(work)}: {work.message}"
            for work in works
            if never_starts(work.reason) or (work.reason in _NOT_SUBMITTED and work.message)
        ]
        needs = {} if driver.service() else {reference(work): self._needs_controller(work) for work in works}
        notes = _few([f"{name} needs a controller to {', and to '.join(some)}" for name, some in needs.items() if some])
        if notes:
            notes.append("no service is running; ctl wait, ctl serve or ctl service install provides one")
        return Report(list(self._rejections(works)), [*driver.staleness(), *_few(troubled)], notes)

    def _rejections(self, works: Sequence[Work]) -> Iterator[str]:
        for work in works:
            runs = [work] if isinstance(work, Run) else self._store.runs.failed_in(work.name)
            if rejected := [run for run in runs if run.reason in (Reason.REJECTED, Reason.FOLDER_TAKEN)]:
                count = f" ({len(rejected)} of its Jobs)" if isinstance(work, Sweep) else ""
                yield f"{reference(work)}{count}: {rejected[0].message}"

    def _needs_controller(self, work: Work) -> list[str]:
        """Return what will not happen by itself, with no service."""
        if work.phase in OVER or work.phase is Phase.SUSPENDED:
            return []
        definition, sweep = (work.definition, None) if isinstance(work, Run) else (work.trial, work)
        policy, retain = resolve.policy(definition), definition.spec.retain
        restarts_errors = policy.errors != 0 or any(rule.action == "Restart" for rule in policy.rules)
        unsubmitted = self.counts(sweep.name)[Phase.PENDING] if sweep else 0
        needs = {
            "be submitted": not sweep and work.phase is Phase.PENDING,
            f"submit {unsubmitted:,} of its trials": unsubmitted,
            "take up its edit": isinstance(work, Run) and work.awaits_edit and work.phase is Phase.RUNNING,
            "start again once it has stopped": work.reason == Reason.STOPPING and not work.suspended,
            "restart after an error": restarts_errors and not policy.in_place,
            "restart after errors that blame a node or back off for over a minute": (
                policy.in_place and may_leave_after_errors(policy)
            ),
            "ask for more memory": policy.memory_increases,
            "keep to its budget": sweep and sweep.spec.budget.gpu_hours,
            "restart after an interruption": not policy.requeue,
            "choose its next trials": sweep and sweep.spec.search.learns_from_results,
            "stop trials early": sweep and sweep.spec.early_stop,
            "follow the checkpoints": sweep and sweep.awaits_checkpoints,
            "promote its winner": sweep and sweep.promoted,
            "send notifications": definition.spec.notify or (sweep and sweep.notify),
            "be collected": retain.succeeded is not None or retain.failed is not None or (sweep and sweep.spec.retain),
        }
        return [need for need, holds in needs.items() if holds]


def is_over(work: Work) -> bool:
    return work.phase in OVER and work.observed == work.generation


def failure(name: str, work: Work | None) -> str:
    """Return why waiting for it is in vain, if it is."""
    if work is None:
        return f"{name} was deleted"
    if (is_over(work) and work.phase is not Phase.SUCCEEDED) or work.reason in BLOCKED_BY_DEPENDENCY:
        return f"{name} is {work.phase}: {work.message or work.reason}"
    return ""


def _few(lines: list[str]) -> list[str]:
    if len(lines) <= _MOST_LINES:
        return lines
    return [*lines[: _MOST_LINES - 1], f"likewise {len(lines) - _MOST_LINES + 1} more"]
