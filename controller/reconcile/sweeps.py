"""Carrying a sweep forward: read new results, choose new points, and make its members match."""

import os
from collections.abc import Sequence

from controller.model.definition import Context, Definition
from controller.model.run import Phase, Role, Run
from controller.model.sweep import Sweep
from controller.plan import edits, objective, sweeps
from controller.plan.edits import Wanted
from controller.plan.sweeps import Members
from controller.reconcile.admit import admit, record_aliases
from controller.reconcile.ledger import Change, Ledger
from controller.runner import files
from controller.runner.codec import Doc


def advance(ledger: Ledger, name: str, now: float) -> set[str]:
    """Returns the runs that it made or changed. Reading and searching are slow, so they come before the transaction."""
    before = ledger.sweep(name)
    if before is None:
        return set()
    ledger.commit(_scores(before, ledger.members(name)))
    members, edited = Members.of(ledger.members(name)), before.observed != before.generation
    sweep = _recall(before) if before.observed == 0 else before
    chosen = sweeps.points(sweep) if edited else []
    if sweeps.is_adaptive(sweep):
        sweep = sweep._replace(asked=tuple(chosen)) if edited else sweep
    wanted = sweeps.wanted_trials(sweep, chosen) + sweeps.wanted_pool(sweep) if edited else []
    # After an edit the trials do not yet match the points, so the search waits for the next round.
    more = [] if edited and chosen else sweeps.more_points(sweep, [] if edited else members.trials)
    if more:
        wanted += sweeps.wanted_trials(sweep, more, first=len(sweep.asked))
        sweep = sweep._replace(asked=(*sweep.asked, *more))
        files.write_json(_journal(sweep), {"asked": sweep.asked})
    with ledger.transaction():
        if ledger.sweeps.get(name) != before:
            return set()
        changed = _make(ledger, sweep, wanted, now, retire_the_rest=edited)
        members = Members.of(ledger.members(name))
        undecided = edited and bool(chosen) and sweeps.is_adaptive(sweep)
        if not undecided:
            changed |= _make(ledger, sweep, sweeps.wanted_promotion(sweep, members.trials), now)
            members = Members.of(ledger.members(name))
        steered = sweeps.steer(sweep, members)
        ledger.commit([(ledger.runs[run.id], run) for run in steered])
        after = (
            sweep._replace(observed=sweep.generation, phase=Phase.PENDING)
            if undecided
            else sweeps.conclude(sweep, members)
        )
        if after != before:
            ledger.commit_sweep(before, after)
    if not undecided:
        ledger.stirred.discard(name)
    else:
        ledger.stirred.add(name)
    return changed | {run.id for run in steered}


def _make(
    ledger: Ledger, sweep: Sweep, wanted: Sequence[Wanted], now: float, *, retire_the_rest: bool = False
) -> set[str]:
    if not wanted and not retire_the_rest:
        return set()

    def context(_: Definition, root: str) -> Context:
        return sweep.context if root == sweep.context.root else sweep.context._replace(root=root)

    present = {run.job: run for run in ledger.members(sweep.name)}
    runs: list[Run] = []
    for is_trial in (True, False):
        some = [each for each in wanted if (each.role is Role.TRIAL) == is_trial]
        choice = (is_trial and (sweep.on_change or sweep.trial.spec.get("onChange"))) or edits.RESTART
        made = admit(ledger.store, some, present, choice, context, now)
        record_aliases(some, made)
        runs += [run for edit in made for run in (edit.retired, edit.run) if run]
    if retire_the_rest:
        names = {each.name for each in wanted}
        spared = Role.PROMOTED if sweep.promoted else None  # it stands until there is a new winner
        runs += [edits.retired(run) for run in present.values() if run.job not in names and run.role is not spared]
    changes = [(before, run) for run in runs if (before := ledger.runs.get(run.id)) != run]
    ledger.commit(changes)
    return {run.id for _, run in changes}


def _scores(sweep: Sweep, members: Sequence[Run]) -> list[Change]:
    if not (goal := sweep.objective):
        return []
    key = objective.key(goal)
    unread = (run for run in members if run.phase is Phase.SUCCEEDED and run.role is not Role.POOL)
    return [
        (run, _scored(run, goal))
        for run in unread
        if not run.score or (run.score.objective != key and not run.collected)
    ]


def _scored(run: Run, goal: Doc) -> Run:
    by_log = bool(goal.get("logMatches"))
    path = run.folder.log(run.last_number) if by_log else f"{run.folder.path}/{objective.METRICS_FILE}"
    # A score is read once, so a file system that stumbles must raise, and not pass for a missing file.
    content = files.read_tail(path) if files.stamp(path) and os.path.isfile(path) else None
    return run._replace(
        score=objective.from_log(goal, content or "") if by_log else objective.from_metrics(goal, content)
    )


def _journal(sweep: Sweep) -> str:
    return f"{sweep.context.depot.path}/searches/{sweep.name}-{sweep.trial.work[:8]}.json"


def _recall(sweep: Sweep) -> Sweep:
    """A search that the database has forgotten goes on from the points that it had chosen."""
    return sweep._replace(asked=tuple((files.read_json(_journal(sweep)) or {}).get("asked", ())))


def forget_search(sweep: Sweep) -> None:
    files.discard(_journal(sweep))
