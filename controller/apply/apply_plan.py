"""All that an apply would change, worked out without changing anything."""

import functools
import os
from collections.abc import Sequence

from controller.apply.catalog import Catalog
from controller.apply.entries import Entry
from controller.apply.options import Change, Options
from controller.apply.run_contexts import RunContexts
from controller.apply.steering import deleted
from controller.manifests.job_checks import likely_mistakes
from controller.manifests.problems import Problem
from controller.manifests.sweep_checks import likely_sweep_mistakes
from controller.model.definition import Definition, Origin, RunContext, Template, digest
from controller.model.errors import Refused
from controller.model.run import Event, Role, Run
from controller.model.spec.fields import Block
from controller.model.spec.job import JobSpec
from controller.model.spec.sweep import SweepSpec
from controller.model.sweep import Sweep, grid_size
from controller.model.user import user_name
from controller.plan import edits, pipelines, queue_edits, sweeps
from controller.plan.edits import DesiredJob, Edit, Effect
from controller.protocol import slurm_conf
from controller.protocol.codec import Doc
from controller.protocol.phases import OVER, Phase
from controller.reconcile.admit import admit, record_aliases
from controller.reconcile.folders import is_same_project
from controller.reconcile.pipeline import Pipeline
from controller.store.store import Store

_UNDECIDED = (
    "what runs has changed, and {} under way; "
    "choose {flag}restart (stop, and start anew) or {flag}keep-run (same folder and checkpoints), or set onChange"
)


class ApplyPlan:
    def __init__(self, store: Store, catalog: Catalog, contexts: RunContexts, options: Options) -> None:
        self.changes: list[Change] = []
        self.notes: list[str] = []
        self.problems: list[Problem] = []
        self.undecided: list[Problem] = []
        self.moves_work = False
        self.queued: dict[str, tuple[Run, Definition]] = {}  # by Job or Sweep, a waiting run whose request changes
        self._store, self._catalog, self._contexts, self._options = store, catalog, contexts, options
        self._now = store.workspace.now()
        self._runs: list[Run] = []
        self._sweeps: list[Sweep] = []
        self._templates: list[Template] = []
        self._admitted: list[tuple[DesiredJob, Edit]] = []
        with store.reading():
            self.revision = store.revision
            self._jobs = {run.job: run for run in store.runs.of_sweep("")} | store.runs.current(catalog.jobs)
            self._stored_sweeps = store.sweeps.all()
        for entry in catalog.of_kind("Profile"):
            self._profile(entry)
        for entry in catalog.of_kind("Template"):
            self._template(entry)
        self._all_jobs(catalog.of_kind("Job"))
        for entry in catalog.of_kind("Sweep"):
            self._sweep(entry)
        self._the_rest()

    def consequences(self) -> list[str]:
        """Return, in words, what storing the plan would make stale or rerun."""
        before = pipelines.stale(Pipeline(self._store).all_steps())
        after = Pipeline(self._store, self._runs, self._sweeps)
        reruns, stale = pipelines.consequences(after.all_steps())
        return [f"{after.reference(name)} would be rerun, since what it comes after changes" for name in reruns] + [
            f"{after.reference(name)} would go stale" for name in stale if name not in before
        ]

    def store_all(self) -> None:
        store, actor = self._store, self._options.actor or user_name()
        for template in self._templates:
            store.templates.put(template)
        for change in self.changes:
            if change.kind == "profile" and change.verb == "pruned":
                store.profiles.delete(change.name)
            elif change.kind == "profile":
                store.profiles.put(self._catalog.profiles[change.name])
            elif change.kind == "sweep" and change.verb == "pruned":
                store.sweeps.delete(change.name)
            elif change.kind == "template" and change.verb == "pruned":
                store.templates.delete(change.name)
        record_aliases([wanted for wanted, _ in self._admitted], [edit for _, edit in self._admitted])
        changed = (each for each in self.changes if each.verb != "unchanged")
        events = [
            Event.about(self._now, each.kind, each.name, each.verb.capitalize(), each.effect, actor=actor)
            for each in changed
        ]
        if self._runs or self._sweeps or events:
            store.save(self._runs, self._sweeps, events)

    def _template(self, entry: Entry) -> None:
        old, manifest = self._catalog.stored_templates.get(entry.name), entry.manifest
        new = Template(entry.name, JobSpec(manifest.own or manifest.spec), manifest.labels, entry.origin)
        before, after = old and _shown(old.spec, old.labels), _shown(new.spec, new.labels)
        if not (old and before != after and self._is_held(entry, old.origin)):
            self._templates.append(new)
            self._note_change(entry, before or None, after, before != after)

    def _profile(self, entry: Entry) -> None:
        old, new = self._catalog.stored_profiles.get(entry.name), self._catalog.profiles[entry.name]
        before, after = old and _shown(old.spec, old.labels), _shown(new.spec, new.labels)
        if not (old and before != after and self._is_held(entry, old.origin)):
            self._note_change(entry, before or None, after, before != after)

    def _all_jobs(self, entries: list[Entry]) -> None:
        by_project: dict[Origin, list[Entry]] = {}
        for entry in entries:
            present = self._jobs.get(entry.name)
            if present and present.sweep:
                self._complain(entry, f"it belongs to sweep/{present.sweep}; edit the Sweep, or choose another name")
            elif entry.name in self._stored_sweeps:
                self._complain(entry, "a Sweep has this name; rename the Job, or delete the Sweep")
            elif present and self._is_left_alone(entry, present, present.definition, self._catalog.jobs[entry.name]):
                continue
            elif not (present and self._is_held(entry, present.origin)):
                by_project.setdefault(entry.origin._replace(file=""), []).append(entry)
        for origin, some in by_project.items():
            wanted = [DesiredJob(entry.name, self._catalog.jobs[entry.name], entry.origin) for entry in some]
            context = functools.partial(self._contexts.make, origin)
            made = admit(self._store, wanted, self._jobs, self._options.choice, context, self._now)
            self._admitted += zip(wanted, made, strict=True)
            for entry, edit in zip(some, made, strict=True):
                self._job(entry, edit)

    def _job(self, entry: Entry, edit: Edit) -> None:
        present, new = self._jobs.get(entry.name), self._catalog.jobs[entry.name]
        run = edit.run
        if present and present.definition.work != new.work and present.phase not in OVER:
            self.moves_work = True
        if edit.effect is Effect.UNDECIDED:
            whose = (
                f"the run of job/{entry.name}, which extends {entry.manifest.parents[0].name}, is"
                if entry.stored
                else "its run is"
            )
            self.undecided.append(entry.manifest.problem((), _UNDECIDED.format(whose, flag=self._options.flag)))
        elif _has_moved(run.context, entry.origin):
            run = run._replace(context=self._contexts.make(entry.origin, new, run.context.root))
        self._runs += [each for each in (edit.retired, run) if each and each != present]
        before = present and _shown(present.definition.written, present.definition.labels)
        self._note_change(
            entry, before or None, _shown(new.written, new.labels), edit.effect is not Effect.NONE, edit.effect
        )
        self.notes += [f"job/{run.job}: {slip}" for slip in likely_mistakes(new.spec) if edit.effect is not Effect.NONE]
        if edit.effect is not Effect.NONE:
            self._note_kept_params(run)
        if present and edit.effect in (Effect.MOVED, Effect.UPDATED):
            self._note_queued(f"job/{run.job}", [present], new)
        if edit.effect is Effect.HELD and not self._options.dry_run:
            self.notes.append(f"job/{run.job} is {edit.effect}")
        if edit.effect is Effect.REPLACED and not self._options.dry_run:
            self.notes.append(f"job/{run.job} gets {edit.effect}")
        if run.verdict and run.verdict.phase != Phase.SUCCEEDED:
            self.notes.append(
                f"job/{run.job} stays {run.verdict.phase}; ctl retry continues it, and ctl rerun starts it anew"
            )
        elif run.verdict and edit.effect is Effect.RETURNED:
            self.notes.append(f"job/{run.job} has already succeeded with this spec; ctl rerun runs it again")
        elif present and run.suspended and new.spec.suspend is None:
            self.notes.append(f"job/{run.job} stays suspended; ctl resume continues it")

    def _sweep(self, entry: Entry) -> None:
        old, parts, manifest = self._stored_sweeps.get(entry.name), self._catalog.sweeps[entry.name], entry.manifest
        if entry.name in self._jobs:
            return self._complain(entry, "a Job has this name; rename the Sweep, or delete the Job")
        if old and (self._is_held(entry, old.origin) or self._is_left_alone(entry, old, old.trial, parts.trial)):
            return None
        moved = old is None or old.trial.work != parts.trial.work or _has_moved(old.context, entry.origin)
        context = (
            old.context
            if old and not moved
            else self._contexts.make_for_sweep(entry.origin, parts.trial, parts.pool, parts.trial.roots[0])
        )
        spec = SweepSpec(manifest.spec)
        new = parts.applied_to(old or Sweep(entry.name, spec, parts.trial, context, self._now))
        new = new._replace(spec=spec, labels=manifest.labels, origin=entry.origin, context=context)
        if old and _has_moved(old.context, entry.origin):
            members = self._store.runs.of_sweep(old.name)
            self._runs += [run._replace(context=context._replace(root=run.context.root)) for run in members]
        if spec.suspend is not None:
            new = new._replace(suspended=spec.suspend)
        changed = old is None or new._replace(origin=old.origin) != old
        effect = self._sweep_effect(entry, old, new) if changed else ""
        if old and changed and not moved and old.context.snapshot and _may_add_trials(old, new):
            new = self._with_present_code(old, new)
        if old and changed:
            new = new.edited(on_change=self._options.choice, phase=Phase.PENDING if old.phase in OVER else old.phase)
        self.notes += [
            f"sweep/{new.name}: {each}"
            for each in (*likely_sweep_mistakes(spec), *likely_mistakes(parts.trial.spec))
            if changed
        ]
        if new != old:
            self._sweeps.append(new)
        elif old.phase is Phase.FAILED:
            self.notes.append(f"sweep/{old.name} stays Failed; ctl retry continues its failed trials")
        return self._note_change(
            entry, old and _shown(old.spec, old.labels), _shown(new.spec, new.labels), changed, effect
        )

    def _with_present_code(self, old: Sweep, new: Sweep) -> Sweep:
        context = self._contexts.make_for_sweep(new.origin, new.trial, new.pool, old.context.root)
        if context.snapshot != old.context.snapshot:
            self.notes.append(
                f"sweep/{new.name}: new trials get the code of now, {context.code_label}, and the others keep "
                f"{old.context.code_label}; ctl rerun runs them all anew"
            )
        return new._replace(context=context)

    def _sweep_effect(self, entry: Entry, old: Sweep | None, new: Sweep) -> str:
        if old is None:
            most = new.spec.search.max_trials
            return f"up to {most:,} trials" if most else f"{grid_size(new.spec):,} trials"
        trials = {run.job: run for run in self._store.runs.of_sweep(old.name) if run.role is Role.TRIAL}
        names = {each.name for each in sweeps.wanted_trials(new, sweeps.points(new))}
        if old.trial.work == new.trial.work:
            staying = [run for name, run in trials.items() if name in names]
            queued = self._note_queued(f"sweep/{new.name}", staying, new.trial)
            lost = sum(queue_edits.updated(run, new.trial) is None for run in queued)
            counts = f"trials added: {len(names - trials.keys()):,}, removed: {len(trials.keys() - names):,}"
            return counts + (f"; queued trials that lose their place: {lost:,} of {len(queued):,}" if queued else "")
        self.moves_work = True
        busy = sum(edits.is_under_way(run) for name, run in trials.items() if name in names)
        if busy and not (self._options.choice or new.trial.spec.on_change):
            words = _UNDECIDED.format(f"{busy} of its trials are", flag=self._options.flag)
            self.undecided.append(entry.manifest.problem(("template",), words))
            return Effect.UNDECIDED
        return "every trial gets a new run; the old files stay"

    def _note_queued(self, name: str, runs: Sequence[Run], new: Definition) -> list[Run]:
        """Return the runs whose waiting jobs the new definition would edit or replace, and remember one."""
        queued = [
            run
            for run in runs
            if (own := run.submission) and own.is_waiting and own.target.is_slurm and run.definition.shape != new.shape
        ]
        if queued:
            self.queued[name] = (queued[0], new)
        return queued

    def _the_rest(self) -> None:
        """Prune what this apply does not name, or bring it into line with Profiles that have changed."""
        catalog, first_pruned = self._catalog, len(self.changes)
        named = {entry.name for entry in catalog.entries if entry.manifest.kind != "Profile"}
        for name, profile in catalog.stored_profiles.items():
            if name not in catalog.profiles:
                self.changes.append(Change("profile", name, "pruned", "", _shown(profile.spec, profile.labels)))
        for name, template in catalog.stored_templates.items():
            if name not in named and catalog.prunes(template.origin):
                self.changes.append(Change("template", name, "pruned", "", _shown(template.spec, template.labels)))
        profiles_changed = any(each.kind == "profile" and each.verb != "unchanged" for each in self.changes)
        for run in (run for name, run in self._jobs.items() if name not in named):
            if catalog.prunes(run.origin):
                self._prune("job", run.job, _shown(run.definition.written, run.definition.labels), [run])
            elif profiles_changed and run.phase is not Phase.SUCCEEDED:
                self._redefine_job(run)
        for sweep in (sweep for name, sweep in self._stored_sweeps.items() if name not in named):
            if catalog.prunes(sweep.origin):
                members = self._store.runs.of_sweep(sweep.name)
                self._prune("sweep", sweep.name, _shown(sweep.spec, sweep.labels), members)
            elif profiles_changed and sweep.phase is not Phase.SUCCEEDED:
                self._redefine_sweep(sweep)
        if self.changes[first_pruned:] and not (catalog.jobs or catalog.sweeps) and not self._options.allow_empty:
            remedy = f"if you mean it, add {self._options.flag}allow-empty"
            raise Refused([f"no Job or Sweep is left in these specs, so nothing was pruned; {remedy}"])

    def _prune(self, kind: str, name: str, before: Doc, runs: list[Run]) -> None:
        self._runs += map(deleted, runs)
        self.changes.append(Change(kind, name, "pruned", "stopped gracefully; its files stay", before))

    def _redefine_job(self, run: Run) -> None:
        new = self._catalog.redefine_job(run.job, run.definition)
        edit = edits.revise(run, DesiredJob(run.job, new, run.origin), lambda *_: run.context, by_user=False)
        if edit.effect is not Effect.NONE:
            self._runs.append(edit.run)
            self._note_kept_params(edit.run)
            self._note_queued(f"job/{run.job}", [run], new)

    def _note_kept_params(self, run: Run) -> None:
        if run.started_params is not None:
            self.notes.append(
                f"job/{run.job} keeps the params that it started with; ctl rerun takes the Profile's new ones"
            )

    def _is_left_alone(self, entry: Entry, work: Run | Sweep, old: Definition, new: Definition) -> bool:
        """Return whether the work is unfinished on another cluster that shares this state folder, and say so."""
        here = slurm_conf.cluster_name() if new.target.kind != "local" and work.context.cluster else ""
        if work.phase in OVER or here in ("", work.context.cluster):
            return False
        whose = f"belongs to the cluster {work.context.cluster}, and this is {here}"
        if old.written != new.written:
            self._complain(entry, f"its run {whose}; apply the edit there")
        self.notes.append(f"{entry.manifest.kind.lower()}/{entry.name} {whose}, so it is left alone")
        self._note_change(entry, {}, {}, changed=False)
        return True

    def _redefine_sweep(self, sweep: Sweep) -> None:
        if (new := self._catalog.redefine_sweep(sweep).applied_to(sweep)) != sweep:
            self._sweeps.append(new.edited())
            trials = sweeps.Members.of(self._store.runs.of_sweep(sweep.name)).trials
            self._note_queued(f"sweep/{sweep.name}", trials, new.trial)

    def _is_held(self, entry: Entry, holder: Origin) -> bool:
        is_quick_run = not holder.file and bool(entry.origin.source)  # whose spec has now been committed
        if is_same_project(holder, entry.origin) or is_quick_run or (self._options.is_preview and holder.source):
            return False
        name = f"{entry.manifest.kind.lower()}/{entry.name}"
        remedy = "commit and push it there" if holder.source and not entry.origin.source else "rename it"
        self._complain(entry, f'"{entry.name}" is held by the project {holder.project}; {remedy}, or ctl delete {name}')
        return True

    def _complain(self, entry: Entry, message: str) -> None:
        self.problems.append(entry.manifest.name_problem(message))

    def _note_change(self, entry: Entry, before: Doc | None, after: Doc, changed: bool, effect: str = "") -> None:
        verb = "created" if before is None else "configured" if changed else "unchanged"
        self.changes.append(Change(entry.manifest.kind.lower(), entry.name, verb, str(effect), before, after))


def _may_add_trials(old: Sweep, new: Sweep) -> bool:
    if sweeps.is_adaptive(new) or new.spec.checkpoints_of:
        return old.spec.without(SweepSpec.template) != new.spec.without(SweepSpec.template)
    return not {*map(digest, sweeps.points(new))} <= {*map(digest, sweeps.points(old))}


def _has_moved(context: RunContext, origin: Origin) -> bool:
    return not context.snapshot and context.project != origin.project and not os.path.isdir(context.project)


def _shown(spec: Block, labels: Doc) -> Doc:
    return {"labels": labels, "spec": spec.data} if labels else {"spec": spec.data}
