"""`ctl render`: what a spec turns into, by the same functions that submit and start it."""

import itertools
from collections.abc import Iterator, Sequence

from controller.backends.script import runner_path
from controller.backends.slurm.flags import sbatch_arguments
from controller.manifests.sweep_checks import sample_points
from controller.model.definition import Context, Definition, Origin
from controller.model.errors import CtlError
from controller.model.run import Run, Submission
from controller.model.sweep import Sweep
from controller.plan import sweeps
from controller.plan.batches import Group
from controller.plan.edits import Wanted
from controller.reconcile.orders import compose
from controller.runner import program
from controller.runner.budget import budgets
from controller.runner.codec import Doc
from controller.runner.slurm_host import srun_arguments
from controller.service.catalog import Catalog
from controller.service.contexts import Contexts
from controller.service.definitions import user_name
from controller.sources.folder import SpecFile
from controller.store.store import Store


def render(store: Store, spec_files: Sequence[SpecFile]) -> list[Doc]:
    """For a Sweep, its pool and its first trial. What is known only on the node is shown in angle brackets."""
    contexts = Contexts(store, dry=True)
    catalog = Catalog(store, spec_files, contexts)
    catalog.refuse_if_any()
    catalog.refuse_if_empty()
    return [_rendered(each, _context(store, contexts, each.origin, each.definition)) for each in _wanted(catalog)]


def _wanted(catalog: Catalog) -> Iterator[Wanted]:
    for manifest, origin in catalog.entries:
        if manifest.kind == "Job":
            yield Wanted(manifest.name, catalog.jobs[manifest.name], origin)
        elif manifest.kind == "Sweep":
            trial, pool, *_ = catalog.sweeps[manifest.name]
            sweep = Sweep(manifest.name, manifest.spec, trial, Context("", "", "", "", ""), 0, pool=pool)
            first = sweeps.wanted_trials(sweep, sample_points(manifest.spec, trial.spec)[:1])
            yield from (each._replace(origin=origin) for each in itertools.chain(sweeps.wanted_pool(sweep), first))


def _context(store: Store, contexts: Contexts, origin: Origin, definition: Definition) -> Context:
    try:
        return contexts.make(origin, definition, definition.roots[0])
    except CtlError:  # the code is on another machine
        return Context(definition.roots[0], store.workspace.tag, user_name(), "<snapshot>", "")


def _rendered(wanted: Wanted, context: Context) -> Doc:
    definition = wanted.definition
    run = Run(wanted.natural_id, wanted.name, definition, context, 0, point=wanted.point, role=wanted.role)
    submission = Submission("<token>", definition.target, 0, "", "", "")
    after = {name: f"<folder of {name}>" for name in run.after}
    order, batch = compose(Group((run,)), submission, runner_path(context.depot.path), after, ())
    launch, in_pool = order.launch, definition.target.kind == "pool"
    values = run.values
    values |= program.attempt_values(run.folder, 1, None, ("<first node>", 29500))
    place = program.Place(local_size=launch.tasks_per_node if launch.launcher == "srun" else 1)
    hosts = ["<first node>", *(f"<node {number}>" for number in range(1, launch.nodes))]
    interface = "<default route's interface>" if launch.interface == "default-route" else launch.interface
    command, changes = program.task_command(launch, order.policy, values, place, hosts, interface)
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
        "command": command,
        "env": program.attempt_environment(launch, values) | changes | secrets,
        "files": {name: program.file_content(name, template, values) for name, template in launch.files.items()},
        "fromProfiles": definition.origins,
    }
