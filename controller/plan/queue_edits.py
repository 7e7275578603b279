"""Which edits Slurm can make to a waiting job, so that the job keeps its place in the queue."""

from controller.model.definition import Definition
from controller.model.run import Run
from controller.model.spec.job import JobSpec
from controller.model.spec.placement import Resources, Slurm


def keeps_place(run: Run, new: Definition) -> bool:
    """Return whether the run's submission can be updated to the new definition, and need not be replaced."""
    old, own = run.definition, run.submission
    if own is None or old.shape not in (own.shape, own.updatable_to) or own.target.kind != "slurm":
        return False
    if (old.target, old.parallel, _fixed(old.spec)) != (new.target, new.parallel, _fixed(new.spec)):
        return False
    before, after = run.request, run._replace(definition=new).request
    names = ((before.partition, after.partition), (before.qos, after.qos), (before.account, after.account))
    return (
        all(now or not then for then, now in names)  # an update cannot go back to a default
        and (after.time == before.time or 0 < after.time < before.time)  # only an administrator may lengthen it
        and (after.nodes == before.nodes or (0 < after.nodes < before.nodes and not before.extra))
        and (after.max_nodes, after.segment) == (before.max_nodes, before.segment)
    )


def _fixed(spec: JobSpec) -> JobSpec:
    """Return the parts of where it runs that no update can change."""
    resources = spec.resources.without(Resources.time, Resources.nodes)
    slurm = spec.slurm.without(Slurm.partition, Slurm.qos, Slurm.account)
    return JobSpec(spec.placement).replace(resources=resources.data, slurm=slurm.data)
