"""Writing the orders that runners read."""

import os
import sysconfig
from collections.abc import Iterable, Sequence

from controller.backends.script import start_script
from controller.model import resolve
from controller.model.queue import Batch, slurm_name
from controller.model.run import Role, Run, Submission
from controller.plan.batches import Group
from controller.plan.observation import Revoke
from controller.protocol import files
from controller.protocol.codec import Doc, encode
from controller.protocol.order import FORMAT, Entry, Order, read_order, write_order
from controller.protocol.spool import SAVED_ENVIRONMENT
from controller.reconcile.what_ran import WhatRan

PY_SPY = os.path.join(sysconfig.get_path("scripts"), "py-spy")


def compose(
    group: Group, submission: Submission, runner: str, avoid: Sequence[str], environment: dict[str, str]
) -> tuple[Order, Batch]:
    """Return the order and the batch for some runs. It touches nothing, so `ctl render` uses it too."""
    run, token = group.runs[0], submission.token
    definition, context, shared_dir = run.definition, run.context, run.context.shared_dir
    launch = run.with_inputs(resolve.launch(definition, context, run.params))
    launch = launch._replace(sweep=run.sweep, py_spy=PY_SPY, what_ran=encode(WhatRan.of(run, environment)))
    if run.role is Role.POOL:
        command = ["bash", "-c", start_script(runner, *launch.command)]
        launch = launch._replace(command=command, is_pool=True, env={SAVED_ENVIRONMENT: context.environment})
    entries = [encode(_entry(each)) for each in group.runs]
    order = Order(FORMAT, token, launch, resolve.policy(definition), context.environment, encode(submission), entries)
    request = run.request
    batch = Batch(
        token=token,
        name=slurm_name(run.sweep if group.is_array else run.job, token),
        request=request._replace(exclude=",".join(filter(None, (request.exclude, *avoid)))),
        script=start_script(runner, "slurm" if definition.target.is_slurm else "local", shared_dir.order(token)),
        order=shared_dir.order(token),
        output=shared_dir.output(token),
        directory=shared_dir.root,
        environment=environment,
        size=len(group.runs) if group.is_array else 0,
        throttle=group.throttle,
    )
    return order, batch


def publish(order: Order, batch: Batch) -> None:
    write_order(batch.order, order)
    os.makedirs(os.path.dirname(batch.output), exist_ok=True)  # without it Slurm fails the job, and leaves no log


def revoke(revoked: Iterable[Revoke]) -> None:
    marks: dict[str, dict[int, Doc]] = {}
    for each in revoked:
        mark = marks.setdefault(each.shared_dir.order(each.token), {}).setdefault(each.task or 0, {"stop": True})
        if each.cancelling:
            mark["cancelled"] = True
    for path, by_task in marks.items():
        if order := read_order(path):
            entries = [entry | by_task.get(at, {}) for at, entry in enumerate(order.entries)]
            if entries != order.entries:
                write_order(path, order._replace(entries=entries))


def update_policy(runs: Iterable[Run]) -> None:
    for path, run in {
        run.context.shared_dir.order(run.submission.token): run for run in runs if run.submission
    }.items():
        if (order := read_order(path)) and order.policy != (policy := resolve.policy(run.definition)):
            write_order(path, order._replace(policy=policy))


def withdraw(batch: Batch) -> None:
    """Remove the order for a batch that was refused. Were it queued after all, its runner would find nothing to do."""
    files.discard(batch.order)


def _entry(run: Run) -> Entry:
    outcomes = {str(each.number): each.outcome for each in run.attempts if each.number > run.epoch and each.outcome}
    return Entry(
        run.id,
        run.job,
        run.point,
        run.epoch,
        run.last_number,
        outcomes,
        generation=run.generation,
        params=run.started_params,
        first_job_id=run.first_submitted,
    )
