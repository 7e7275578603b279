"""Carrying out what a plan asks, other than submissions. Every action here is safe to repeat."""

import functools
import logging
from collections.abc import Sequence

from controller.model import resolve
from controller.model.definition import Target
from controller.model.errors import Unanswered, describe_os_error
from controller.model.queue import QueueEntry
from controller.model.resolve import Request
from controller.model.run import Run
from controller.plan.observation import Cancel, Revoke, Step
from controller.protocol import files
from controller.protocol.codec import Doc
from controller.reconcile import orders
from controller.reconcile.cache import Cache
from controller.reconcile.observe import Queue
from controller.reconcile.world import World

log = logging.getLogger("ctl")

Planned = tuple[Run, Step]


def before_commit(planned: Sequence[Planned]) -> list[Planned]:
    """Write what must be on disk before the new state is stored. A run for which that fails stays as it was."""
    by_root: dict[str, list[Planned]] = {}
    for each in planned:
        by_root.setdefault(each[0].context.root, []).append(each)
    done: list[Planned] = []
    for some in by_root.values():
        try:
            done += _write(some)
        except OSError as error:
            log.warning("cannot write %s; ctl will try again", describe_os_error(error))
            done += [(before, step) for before, step in some if not step.revocations]
    return done


def _write(planned: list[Planned]) -> list[Planned]:
    orders.revoke(entry for _, step in planned for entry in step.revocations)
    outdated = {step.run.id: step.run for _, step in planned if _has_old_policy(step.run)}
    orders.update_policy(outdated.values())
    for before, step in planned:
        if step.run.attempts is not before.attempts or (before.submission and not step.run.submission):
            for attempt in step.run.attempts:
                if attempt.inferred:  # a runner that ends in good order removes its own
                    files.remove(step.run.folder.init_file(attempt.number), inside=step.run.folder.path)
    return [
        (before, step._replace(run=_with_new_policy(step.run)) if step.run.id in outdated else step)
        for before, step in planned
    ]


def _has_old_policy(run: Run) -> bool:
    return run.submission is not None and run.submission.policy != run.definition.policy and run.current


def _with_new_policy(run: Run) -> Run:
    assert run.submission
    return run._replace(submission=run.submission._replace(policy=run.definition.policy))


async def stop(world: World, actions: Sequence[Revoke | Cancel], queues: dict[Target, Queue]) -> list[Cancel]:
    """Mark orders and cancel jobs. Returns the cancels that stood in for an order that could not be written.

    A failure only delays it, since the plan asks again until the job has gone.
    """
    revocations, instead = [each for each in actions if isinstance(each, Revoke)], []
    try:
        orders.revoke(revocations)
    except OSError as error:
        log.warning("cannot write %s, so the scheduler must stop the job", describe_os_error(error))
        instead = [each.otherwise for each in revocations if each.otherwise]
    doomed: dict[Target, list[QueueEntry]] = {}
    for each in (*actions, *instead):
        if isinstance(each, Cancel):
            doomed.setdefault(each.target, []).append(each.queue_entry)
    for target, jobs in doomed.items():
        try:
            await world.backend(target).cancel(jobs, queues[target].queue_entries if target in queues else [])
        except Unanswered as error:
            log.warning("%s; ctl will try again", error)
    return instead


async def after_commit(world: World, cache: Cache, steps: Sequence[Step], queues: dict[Target, Queue]) -> None:
    """Stop, update and hurry the jobs that the steps name, and record what was done."""
    cancelled = {
        each.queue_entry.job_id for each in await stop(world, [each for step in steps for each in step.stops], queues)
    }
    changes: dict[str, Doc] = {
        step.run.id: {"cancelled": True} for step in steps if cancelled and step.run.job_id in cancelled
    }
    holds: dict[Target, dict[str, float]] = {}
    updates: dict[tuple[Target, Request, int | None], list[Run]] = {}
    for step in steps:
        if (own := step.run.submission) and step.shortens_hold:
            holds.setdefault(own.target, {})[own.job_id] = resolve.policy(step.run.definition).requeue_delay or 0
            changes[step.run.id] = {"hold_checked": own.restarts}
        if own and step.updates_job:
            updates.setdefault((own.target, step.run.request, own.new_throttle), []).append(step.run)
    for (target, request, throttle), runs in updates.items():
        jobs = [job for run in runs if run.submission and (job := queues[target].find(run.submission))]
        is_done = await world.backend(target).update(jobs, request, throttle)
        for run in runs:  # an empty policy has the order rewritten; a failure leaves the job to be replaced
            outcome: Doc = {"shape": run.definition.shape, "policy": ""} if is_done else {"updatable_to": ""}
            if is_done and throttle is not None:
                outcome |= {"throttle": throttle, "new_throttle": None}
            changes.setdefault(run.id, {}).update(outcome)
    for target, delays in holds.items():
        await world.backend(target).shorten_holds(delays)
    if changes:
        cache.amend({run_id: functools.partial(_amended, fields) for run_id, fields in changes.items()})


def _amended(fields: Doc, run: Run) -> Run:
    return run._replace(submission=run.submission._replace(**fields)) if run.submission else run
