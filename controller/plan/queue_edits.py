"""Which edits Slurm can make to a waiting job, so that the job keeps its place in the queue."""

from controller.model.definition import Definition
from controller.model.resolve import Request
from controller.model.run import Run, Submission
from controller.model.spec.job import JobSpec
from controller.model.spec.placement import Resources, Slurm


def updated(run: Run, new: Definition) -> Submission | None:
    """Return the run's submission marked for an update to the new definition, or None if it must be replaced."""
    old, own = run.definition, run.submission
    if own is None or old.shape not in (own.shape, own.updatable_to) or own.target.kind != "slurm":
        return None
    if (old.target, _fixed(old.spec)) != (new.target, _fixed(new.spec)):
        return None
    if not _is_updatable(run.request, run._replace(definition=new).request):
        return None
    own = own._replace(updatable_to=new.shape)
    if old.parallel == new.parallel:
        return own
    throttle = _scaled(own.throttle if own.new_throttle is None else own.new_throttle, old.parallel, new.parallel)
    return None if throttle is None else own._replace(new_throttle=None if throttle == own.throttle else throttle)


def _is_updatable(before: Request, after: Request) -> bool:
    names = ((before.partition, after.partition), (before.qos, after.qos), (before.account, after.account))
    can_shrink = not before.extra and not before.max_nodes  # once its range is edited, a job gets only its min
    return (
        all(now or not then for then, now in names)  # an update cannot go back to a default
        and (after.time == before.time or 0 < after.time < before.time)  # only an administrator may lengthen it
        and (after.nodes == before.nodes or (0 < after.nodes < before.nodes and can_shrink))
        and (after.max_nodes, after.segment) == (before.max_nodes, before.segment)
    )


def _scaled(throttle: int, old_limit: int, new_limit: int) -> int | None:
    """Return an array's share of a new maxParallel, or None if the shares must be dealt anew. 0 is no limit."""
    if not new_limit:
        return 0
    if not throttle:
        return 0 if 0 < old_limit < new_limit else None
    return throttle * new_limit // old_limit or None


def _fixed(spec: JobSpec) -> JobSpec:
    """Return the parts of where it runs that no update can change."""
    resources = spec.resources.without(Resources.time, Resources.nodes)
    slurm = spec.slurm.without(Slurm.partition, Slurm.qos, Slurm.account)
    return JobSpec(spec.placement).replace(resources=resources.data, slurm=slurm.data)
