"""`ctl run`: a Job or a Sweep from a command line."""

import os
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from controller.apply.applier import Applied, Applier
from controller.apply.options import Options
from controller.apply.settings import unused_params, with_axis, with_params, with_setting
from controller.apply.steering import Steering
from controller.manifests.writer import to_json
from controller.model.definition import Origin, Template
from controller.model.errors import CtlError, NotFound, Refused
from controller.model.run import Run
from controller.model.spec.job import JobSpec
from controller.model.spec.objects import API_VERSION
from controller.model.spec.sweep import SweepSpec
from controller.model.sweep import LONGEST_SWEEP_NAME, Sweep
from controller.plan import edits
from controller.protocol import files
from controller.protocol.codec import Doc
from controller.reconcile.driver import Driver
from controller.reconcile.pipeline import Pipeline, checkpoints
from controller.sources.folder import SpecFile, project_root
from controller.sources.git import GitError, Repository
from controller.store.store import Store
from controller.views.selection import Selector, reference


class QuickRun(NamedTuple):
    name: str = ""
    command: Sequence[str] = ()
    settings: Sequence[str] = ()  # PATH=VALUE
    grid: Sequence[str] = ()  # NAME=A,B or NAME=FIRST..LAST
    base: str = ""
    at: str = ""
    in_place: bool = False
    keep_run: bool = False
    one_node: bool = False  # --gpus was given


class QuickRunner:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._selector = Selector(store)

    def spec_file(self, asked: QuickRun) -> tuple[Doc, SpecFile]:
        """Return the document that the command line stands for, and the same as a file to apply."""
        spec, origin, stem = self._base(asked)
        if len({each.partition("=")[0] for each in asked.grid}) < len(asked.grid):
            raise CtlError("--grid names a param twice; give all its values at once, with commas")
        for setting in asked.grid:
            spec = with_axis(spec if "template" in spec else {"template": spec}, setting)
        for setting in asked.settings:
            spec = with_setting(spec, setting)
        job = spec.get("template", spec)
        if asked.command:
            job.pop("python", None)
            words = with_params(asked.command, spec)
            job["command"] = words[0] if len(words) == 1 and " " in words[0] else words  # in quotes, it is a script
        if asked.one_node and job.get("resources", {}).get("nodes", 1) != 1:
            raise CtlError("--gpus is for one node; with more, use --gpus-per-node")
        _place(job, origin, asked)
        name, kind = (
            asked.name or self.free_name(stem or _stem(asked.command)),
            "Sweep" if "template" in spec else "Job",
        )
        document = {"apiVersion": API_VERSION, "kind": kind, "metadata": {"name": name}, "spec": spec}
        return document, SpecFile("", to_json(document, None).encode(), origin)

    def run(self, asked: QuickRun, options: Options) -> Applied:
        """Apply it, and see that it is a new run although the spec may be the same, since the code may not be."""
        Driver(self._store).refresh(fresh_for=0)
        with self._store.applying():
            document, file = self.spec_file(asked)
            name, began = document["metadata"]["name"], self._store.workspace.now()
            present = Pipeline(self._store).find(name)
            if present and not options.choice and any(map(edits.is_under_way, self._runs(present))):
                remedy = (
                    "add --restart (stop, and start anew) or --keep-run (same folder and checkpoints), or choose "
                    "another name"
                )
                raise CtlError(f"{reference(present)} is under way; {remedy}")
            applied = Applier(self._store).apply([file], options)
            applied.notes.extend(unused_params(document["spec"], asked.settings))
            work = Pipeline(self._store).find(name)
            assert work
            verb = _renewal(present, work, options.choice, began)
            if verb is None:
                return applied
            steered = Steering(self._store).perform(verb, [reference(work)])
        change = applied.changes[0]._replace(verb="continued" if options.choice == edits.KEEP_RUN else "rerun")
        return applied._replace(
            changes=[change, *applied.changes[1:]],
            notes=[*steered.notes, *unused_params(document["spec"], asked.settings)],
            revision=steered.revision,
        )

    def _runs(self, work: Run | Sweep) -> list[Run]:
        return [work] if isinstance(work, Run) else self._store.runs.of_sweep(work.name)

    def _base(self, asked: QuickRun) -> tuple[Doc, Origin, str]:
        """Return the spec to start from, its project, and a stem for the name."""
        is_edit = not asked.command or (asked.keep_run and Pipeline(self._store).find(asked.name))
        here, source = Origin(project_root(os.getcwd())), asked.base or (asked.name if is_edit else "")
        if asked.at and not asked.base:
            raise CtlError("--at needs --from, to say whose checkpoint it is")
        if not source:
            if not asked.command:
                raise CtlError("give a command after --, or --from")
            return {}, here, ""
        if source.lower().endswith((".yaml", ".yml", ".json")) or os.path.isfile(source):
            return self._from_file(source, asked)
        found = self._selector.select([source], run_ids=True).subjects[0]
        if not isinstance(found, Run | Sweep | Template):
            raise CtlError(f"{reference(found)} is not a Job, a Sweep or a Template")
        if asked.at and not isinstance(found, Run):
            raise CtlError(f"--at needs a Job, and {source} is not one")
        origin = Origin(found.origin.project) if found.origin.project and not found.origin.source else here
        if isinstance(found, Run):
            spec = found.written.without(JobSpec.suspend)
            return _copy((_branched(spec, found, asked.at) if asked.at else spec).data), origin, found.job
        if isinstance(found, Template):
            return _copy(self._merged({"extends": [found.name]}, origin)), origin, found.name
        return _copy(found.spec.without(SweepSpec.suspend).data), origin, found.name

    def _merged(self, spec: Doc, origin: Origin) -> Doc:
        """Return a spec with `extends` merged. It is a copy, so a later edit of the Template leaves this run alone."""
        document = {"kind": "Template", "metadata": {"name": "ctl-run"}, "spec": spec}
        catalog = Applier(self._store).validate([SpecFile("", to_json(document).encode(), origin)])
        return catalog.entries[0].manifest.spec

    def _from_file(self, path: str, asked: QuickRun) -> tuple[Doc, Origin, str]:
        applier = Applier(self._store)
        entries = applier.validate(applier.gather([path])).entries
        found = [each for each in entries if each.manifest.kind in ("Job", "Sweep") and not each.stored] or entries
        if len(found) != 1 or asked.at or found[0].manifest.kind == "Profile":
            raise Refused([f"{path}: --from needs a file with one Job, Sweep or Template, and --at an applied Job"])
        return _copy(found[0].manifest.spec), Origin(found[0].origin.project), found[0].name

    def free_name(self, words: str) -> str:
        """Return a name that starts with these words and has never been used."""
        stem = re.sub(r"[^a-z0-9]+", "-", words.lower())[: LONGEST_SWEEP_NAME - 6].strip("-") or "run"
        taken = {*self._store.runs.names_ever(stem), *self._store.sweeps.names(), *self._store.templates.all()}
        numbers = (name.removeprefix(f"{stem}-") for name in taken if name.startswith(f"{stem}-"))
        return f"{stem}-{max((int(each) for each in numbers if each.isdecimal()), default=0) + 1}"


def _place(job: Doc, origin: Origin, asked: QuickRun) -> None:
    """Give the Job the present folder if it has a command from there, and a snapshot if that is in a git tree."""
    folder = os.path.relpath(os.getcwd(), origin.project)
    if asked.command and not asked.base and folder != ".":
        job.setdefault("workingDir", folder)
    if asked.in_place:
        job["code"] = None
    elif "code" not in job and os.path.exists(f"{origin.project}/.git"):
        try:
            Repository(origin.project).commit("HEAD")
        except GitError:
            raise CtlError(f"{origin.project} has no commit yet; make one, or add --in-place") from None
        job["code"] = {"untracked": True}


def _branched(spec: JobSpec, run: Run, at: str) -> JobSpec:
    if not (rules := run.definition.spec.checkpoint) or not rules.path:
        raise CtlError(f"job/{run.job} has no checkpoint.path, to say what a checkpoint is")
    found = [each.path for each in checkpoints(run).newest_first()]
    path = next((each for each in found if at in (each, os.path.basename(each))), files.absolute(at, run.folder.path))
    if not files.exists(path):
        known = ", ".join(map(os.path.basename, found[:5])) or "none"
        raise NotFound(f"job/{run.job} has no checkpoint {at}; its newest: {known}")
    if os.path.isabs(os.path.expanduser(rules.path)):
        raise CtlError(
            f"job/{run.job} needs a checkpoint.path inside its run folder, or a branch would overwrite its checkpoints"
        )
    return spec.replace(checkpoint={**(spec.checkpoint.data if spec.checkpoint else {}), "from": path})


def _renewal(before: Run | Sweep | None, work: Run | Sweep, choice: str, began: float) -> Any:
    """Return the verb that makes the applied work start afresh or go on with new code, if the apply has not."""
    if isinstance(work, Sweep):
        is_old = isinstance(before, Sweep) and before.trial.work == work.trial.work
    elif isinstance(before, Run) and before.id == work.id:
        is_old = before.definition.work == work.definition.work
    else:
        is_old = work.created < began or bool(work.folder.attempt_numbers())
    if not is_old:
        return None
    return Steering.carry_on if choice == edits.KEEP_RUN else Steering.rerun


def _stem(command: Sequence[str]) -> str:
    program = next((word for word in command if word.endswith((".py", ".sh"))), command[0])
    return os.path.splitext(os.path.basename(program))[0]


def _copy(data: Any) -> Any:
    return {key: _copy(value) for key, value in data.items()} if isinstance(data, dict) else data
