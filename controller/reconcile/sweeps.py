"""Carrying a sweep forward: read new results, choose new points, and make its members match."""

import os
from collections.abc import Sequence

from controller.model.definition import Definition, RunContext
from controller.model.run import Role, Run
from controller.model.spec.sweep import Objective
from controller.model.sweep import Sweep
from controller.plan import edits, objective, sweeps
from controller.plan.edits import DesiredJob
from controller.plan.sweeps import Members
from controller.protocol import files
from controller.protocol.phases import Phase
from controller.reconcile.admit import admit, record_aliases
from controller.reconcile.cache import Cache, Change
from controller.reconcile.world import World


async def advance(world: World, cache: Cache, name: str) -> set[str]:
    """Returns the runs that it made or changed. Reading and searching are slow, so they come before the transaction."""
    before, now = cache.sweep(name), world.now()
    if before is None:
        return set()
    cache.commit(_scores(before, cache.members(name)))
    members, edited = Members.of(cache.members(name)), before.observed != before.generation
    sweep = _recall(before) if before.observed == 0 else before
    chosen = sweeps.points(sweep) if edited else []
    if sweeps.is_adaptive(sweep):
        sweep = sweep._replace(asked=tuple(chosen)) if edited else sweep
    wanted = sweeps.wanted_trials(sweep, chosen) + sweeps.wanted_pool(sweep) if edited else []
    # After an edit the trials do not yet match the points, so the search waits for the next round.
    is_searching = sweeps.is_adaptive(sweep) and not (edited and chosen)
    more = (
        await world.in_background(sweeps.more_points, sweep, [] if edited else members.trials) if is_searching else []
    )
    if more:
        wanted += sweeps.wanted_trials(sweep, more, first=len(sweep.asked))
        sweep = sweep._replace(asked=(*sweep.asked, *more))
        files.write_json(_journal(sweep), {"asked": sweep.asked})
    with cache.transaction():
        if cache.sweeps.get(name) != before:
            return set()
        changed = _make(cache, sweep, wanted, now, retire_the_rest=edited)
        members = Members.of(cache.members(name))
        undecided = edited and bool(chosen) and sweeps.is_adaptive(sweep)
        if not undecided:
            changed |= _make(cache, sweep, sweeps.wanted_promotion(sweep, members.trials), now)
            members = Members.of(cache.members(name))
        steered = sweeps.steer(sweep, members)
        cache.commit([(cache.runs[run.id], run) for run in steered])
        after = (
            sweep._replace(observed=sweep.generation, phase=Phase.PENDING)
            if undecided
            else sweeps.conclude(sweep, members)
        )
        if after != before:
            cache.commit_sweep(before, after)
    if not undecided:
        cache.changed_sweeps.discard(name)
    else:
        cache.changed_sweeps.add(name)
    return changed | {run.id for run in steered}


def _make(
    cache: Cache, sweep: Sweep, wanted: Sequence[DesiredJob], now: float, *, retire_the_rest: bool = False
) -> set[str]:
    if not wanted and not retire_the_rest:
        return set()

    def context(_: Definition, root: str) -> RunContext:
        return sweep.context if root == sweep.context.root else sweep.context._replace(root=root)

    present = {run.job: run for run in cache.members(sweep.name)}
    runs: list[Run] = []
    for is_trial in (True, False):
        some = [each for each in wanted if (each.role is Role.TRIAL) == is_trial]
        choice = sweep.on_change if is_trial and (sweep.on_change or sweep.trial.spec.on_change) else edits.RESTART
        made = admit(cache.store, some, present, choice, context, now)
        record_aliases(some, made)
        runs += [run for edit in made for run in (edit.retired, edit.run) if run]
    if retire_the_rest:
        names = {each.name for each in wanted}
        spared = Role.PROMOTED if sweep.promoted else None  # it stands until there is a new winner
        runs += [edits.retired(run) for run in present.values() if run.job not in names and run.role is not spared]
    changes = [(before, run) for run in runs if (before := cache.runs.get(run.id)) != run]
    cache.commit(changes)
    return {run.id for _, run in changes}


def _scores(sweep: Sweep, members: Sequence[Run]) -> list[Change]:
    if not (goal := sweep.spec.objective):
        return []
    key = goal.key
    unread = (run for run in members if run.phase is Phase.SUCCEEDED and run.role is not Role.POOL)
    return [
        (run, _scored(run, goal))
        for run in unread
        if not run.score or (run.score.objective != key and not run.collected)
    ]


def _scored(run: Run, goal: Objective) -> Run:
    by_log = bool(goal.log_matches)
    path = run.folder.log(run.last_number) if by_log else f"{run.folder.path}/{objective.METRICS_FILE}"
    # A score is read once, so a file system that stumbles must raise, and not pass for a missing file.
    content = files.read_tail(path) if files.stamp(path) and os.path.isfile(path) else None
    return run._replace(
        score=objective.from_log(goal, content or "") if by_log else objective.from_metrics(goal, content)
    )


def _journal(sweep: Sweep) -> str:
    return f"{sweep.context.shared_dir.path}/searches/{sweep.name}-{sweep.trial.work[:8]}.json"


def _recall(sweep: Sweep) -> Sweep:
    """A search that the database has forgotten goes on from the points that it had chosen."""
    return sweep._replace(asked=tuple((files.read_json(_journal(sweep)) or {}).get("asked", ())))


def forget_search(sweep: Sweep) -> None:
    files.discard(_journal(sweep))
