"""`ctl render`: what a spec turns into, by the same functions that submit and start it."""

import itertools
from collections.abc import Iterator

from controller.apply.catalog import Catalog
from controller.apply.run_contexts import RunContexts
from controller.backends.script import runner_path
from controller.backends.slurm.flags import sbatch_arguments
from controller.manifests.sweep_checks import sample_points
from controller.model.definition import RunContext
from controller.model.errors import CtlError
from controller.model.run import Run, Submission
from controller.model.spec.sweep import SweepSpec
from controller.model.sweep import Sweep
from controller.model.user import user_name
from controller.node.launch import command
from controller.node.launch.messages import TaskPlacement
from controller.node.launch.srun import srun_arguments
from controller.plan import sweeps
from controller.plan.batches import Group
from controller.plan.edits import DesiredJob
from controller.protocol.budget import budgets
from controller.protocol.codec import Doc
from controller.protocol.placeholders import attempt_values
from controller.protocol.records import Attempt
from controller.reconcile.orders import compose


def render(catalog: Catalog, contexts: RunContexts, tag: str) -> list[Doc]:
    """Describe each Job, and a Sweep's pool and first trial. What only the node knows is shown in angle brackets."""
    return [_rendered(each, _context(contexts, tag, each)) for each in _wanted(catalog)]


def _wanted(catalog: Catalog) -> Iterator[DesiredJob]:
    for manifest, origin, _ in catalog.entries:
        if manifest.kind == "Job":
            yield DesiredJob(manifest.name, catalog.jobs[manifest.name], origin)
        elif manifest.kind == "Sweep":
            parts, spec = catalog.sweeps[manifest.name], SweepSpec(manifest.spec)
            sweep = parts.applied_to(Sweep(manifest.name, spec, parts.trial, RunContext("", "", "", "", ""), 0))
            first = sweeps.wanted_trials(sweep, sample_points(spec, parts.trial.spec)[:1])
            yield from (each._replace(origin=origin) for each in itertools.chain(sweeps.wanted_pool(sweep), first))


def _context(contexts: RunContexts, tag: str, wanted: DesiredJob) -> RunContext:
    root = wanted.definition.roots[0]
    try:
        return contexts.make(wanted.origin, wanted.definition, root)
    except CtlError:  # the code is on another machine
        return RunContext(root, tag, user_name(), "<snapshot>", "")


def _rendered(wanted: DesiredJob, context: RunContext) -> Doc:
    definition = wanted.definition
    run = Run(wanted.natural_id, wanted.name, definition, context, 0, point=wanted.point, role=wanted.role)
    submission = Submission("<token>", definition.target, 0, "", "", "")

    order, batch = compose(Group((run,)), submission, runner_path(context.shared_dir.path), (), {})
    launch, in_pool = order.launch, definition.target.kind == "pool"
    values = run.values
    values |= attempt_values(run.folder, Attempt(1, uuid="<run.uuid>"), ("<first node>", 29500))
    place = TaskPlacement(local_size=launch.tasks_per_node if launch.launcher == "srun" else 1)
    hosts = ["<first node>", *(f"<node {number}>" for number in range(1, launch.nodes))]
    interface = "<default route's interface>" if launch.interface == "default-route" else launch.interface
    argv, changes = command.task_command(launch, order.policy, values, place, hosts, interface)
    del changes[command.TASK_MARK]
    secrets = {name: f"<from {path}>" for name, path in launch.secrets.items()}
    return {
        "name": wanted.name,
        "backend": definition.target.kind,
        "runDir": run.folder.path,
        "workingDir": values["workingDir"],
        "sbatch": None if in_pool else sbatch_arguments(batch),
        "srun": None if in_pool else srun_arguments(launch, values),
        "restart": {
            "signal": order.policy.signal,
            "lead": order.policy.lead(launch.time) if order.policy.checkpoint else None,
            **{each.field: each.limit for each in budgets((), order.policy)},
        },
        "setup": launch.setup or None,
        "command": argv,
        "script": script[1] if (script := command.script_file(launch, values)) else None,
        "env": command.attempt_environment(launch, values) | changes | secrets,
        "files": {name: command.file_content(name, template, values) for name, template in launch.files.items()},
        "fromProfiles": definition.origins,
        "fromTemplates": definition.inherited,
    }
