"""Carrying a sweep forward: read new results, choose new points, and make its members match."""

from collections.abc import Sequence

from controller.model.definition import Definition, RunContext
from controller.model.run import Role, Run
from controller.model.sweep import Following, Sweep
from controller.plan import early_stopping, edits, following, sweeps
from controller.plan.edits import DesiredJob
from controller.plan.sweeps import Members
from controller.protocol import files
from controller.protocol.codec import decode, encode
from controller.protocol.phases import OVER, WITH_RESULT, Phase
from controller.reconcile import metrics
from controller.reconcile.admit import admit, record_aliases
from controller.reconcile.cache import Cache, Change
from controller.reconcile.pipeline import checkpoints
from controller.reconcile.world import World


async def advance(world: World, cache: Cache, name: str) -> set[str]:
    """Take a sweep one step further, and return the runs that it made or changed.

    Reading and searching are slow, so they come before the transaction.
    """
    before, now = cache.sweep(name), world.now()
    if before is None:
        return set()
    cache.commit(_scores(before, cache.members(name)))
    stops = _early_stops(before, Members.of(cache.members(name)).trials)
    cache.commit(stops)
    sweep = _follow(cache, _recall(before) if before.observed == 0 else before, now)
    is_edited = before.observed != before.generation or sweep.following.chosen != before.following.chosen
    wanted = sweeps.wanted_trials(sweep, sweeps.points(sweep)) if is_edited else []
    # After an edit the trials do not yet match the points, so a search waits for the next round.
    is_undecided = bool(wanted) and sweeps.is_adaptive(sweep)
    if sweeps.is_adaptive(sweep) and is_edited:
        sweep = sweep._replace(asked=tuple(sweeps.still_asked(sweep)))
    if sweeps.is_adaptive(sweep) and not is_undecided:
        trials = [] if is_edited else Members.of(cache.members(name)).trials
        more = await world.in_background(sweeps.more_points, sweep, trials)
        first = len(sweep.asked) * len(sweep.spec.repeats)
        wanted += sweeps.wanted_trials(sweep, sweeps.with_repeats(sweep, more), first)
        sweep = sweep._replace(asked=(*sweep.asked, *more))
    if (sweep.asked, sweep.following) != (before.asked, before.following):
        files.write_json(_journal(sweep), {"asked": sweep.asked, "following": encode(sweep.following)})
    with cache.transaction():
        if cache.sweeps.get(name) != before:
            return set()
        changed = _make(cache, sweep, wanted + sweeps.wanted_pool(sweep) * is_edited, now, retire_the_rest=is_edited)
        if not is_undecided:
            changed |= _make(cache, sweep, sweeps.wanted_promotion(sweep, Members.of(cache.members(name)).trials), now)
        members = Members.of(cache.members(name))
        steered = sweeps.steer(sweep, members, now)
        cache.commit([(cache.runs[run.id], run) for run in steered])
        after = (
            sweep._replace(observed=sweep.generation, phase=Phase.PENDING)
            if is_undecided
            else sweeps.conclude(sweep, members, now)
        )
        if after != before:
            cache.commit_sweep(before, after)
    (cache.changed_sweeps.add if is_undecided else cache.changed_sweeps.discard)(name)
    return changed | {run.id for run in steered} | {run.id for _, run in stops}


def forget_search(sweep: Sweep) -> None:
    files.discard(_journal(sweep))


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
    ended = [run for run in members if run.phase in WITH_RESULT and run.role is not Role.POOL]
    marks = {key: metrics.source_mark(run) for key, run in {run.definition.id: run for run in ended}.items()}

    def is_unread(run: Run) -> bool:
        if run.score is None:
            return True
        return (run.score.objective, run.score.source) != (goal.key, marks[run.definition.id]) and not run.collected

    return [(run, run._replace(score=metrics.score(run, goal))) for run in filter(is_unread, ended)]


def _early_stops(sweep: Sweep, trials: Sequence[Run]) -> list[Change]:
    if not sweep.spec.early_stop or sweep.observed != sweep.generation:
        return []
    live = {run.id: metrics.read(run) for run in trials if run.attempts and run.phase not in OVER}
    rungs = {run.id: run.score.rungs for run in trials if run.score} | {key: each.rungs for key, each in live.items()}
    reasons, changes = early_stopping.decide(sweep.spec, trials, rungs), list[Change]()
    for run in (run for run in trials if run.id in reasons):
        if not 0 < run.total_steps <= (live[run.id].step or 0):  # a trial at its last step is left to finish
            files.write_json(run.folder.early_stop, {"reason": reasons[run.id]}, durable=True)
            changes.append((run, run.edited(early_stop=reasons[run.id])))
    return changes


def _follow(cache: Cache, sweep: Sweep, now: float) -> Sweep:
    rule = sweep.spec.checkpoints_of
    if rule is None or (sweep.following.is_complete and sweep.observed == sweep.generation):
        return sweep
    run = cache.store.runs.current([rule.job]).get(rule.job)
    if run is None:
        return sweep
    found = list(checkpoints(run).newest_first())[::-1]
    return sweep._replace(following=following.follow(sweep.following, run, found, rule.every, now))


def _journal(sweep: Sweep) -> str:
    return f"{sweep.context.shared_dir.path}/searches/{sweep.name}-{sweep.trial.work[:8]}.json"


def _recall(sweep: Sweep) -> Sweep:
    """Return a sweep that the database has forgotten, with the points and checkpoints that it had chosen."""
    journal = files.read_json(_journal(sweep)) or {}
    followed = decode(Following, journal.get("following", {})) if sweep.spec.checkpoints_of else Following()
    return sweep._replace(asked=tuple(journal.get("asked", ())), following=followed)
