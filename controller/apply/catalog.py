"""A set of spec files, read and checked as a whole against what is already applied."""

import contextlib
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence

from controller.apply import conflicts, entries
from controller.apply.definitions import DefinitionBuilder, EnvironmentChoices
from controller.apply.entries import Entry
from controller.apply.run_contexts import RunContexts
from controller.apply.sweep_specs import SweepDefinitions, check_pool, define_sweep
from controller.manifests.extending import inherited
from controller.manifests.job_checks import Findings, check_job, check_notify
from controller.manifests.problems import Path, Problem
from controller.manifests.sweep_checks import check_size, check_sweep, sample_points
from controller.model import profiles
from controller.model.definition import Definition, Origin, Profile, Template
from controller.model.errors import CtlError, Refused
from controller.model.run import Run
from controller.model.spec.job import JobSpec
from controller.model.spec.profile import ProfileSpec
from controller.model.spec.sweep import SweepSpec
from controller.model.sweep import LONGEST_SWEEP_NAME, Sweep
from controller.protocol.codec import Doc
from controller.protocol.files import absolute
from controller.protocol.values import placeholders
from controller.sources.folder import SpecFile
from controller.store.store import Store


class Catalog:
    """`problems` would be problems anywhere. `machine_problems` are this machine's, and stop only an apply."""

    def __init__(
        self,
        store: Store,
        spec_files: Sequence[SpecFile],
        contexts: RunContexts,
        prunes: Callable[[Origin], bool] | None = None,
    ) -> None:
        written, self.problems = entries.read(spec_files)
        self.machine_problems: list[Problem] = []
        self.jobs: dict[str, Definition] = {}
        self.sweeps: dict[str, SweepDefinitions] = {}
        self.prunes = prunes or (lambda _: False)
        with store.reading():
            self.stored_profiles, self._stored_sweeps = store.profiles.all(), store.sweeps.all()
            self._stored_jobs = {run.job: run for run in store.runs.of_sweep("")}
            self.stored_templates = store.templates.all()
        stored: list[Run | Sweep | Template] = [
            *self._stored_jobs.values(),
            *self._stored_sweeps.values(),
            *self.stored_templates.values(),
        ]
        self.entries, unresolved = entries.extended(written, (each for each in stored if not self.prunes(each.origin)))
        self.problems += unresolved
        self.profiles = {name: each for name, each in self.stored_profiles.items() if not self.prunes(each.origin)}
        for manifest, origin, _ in self.of_kind("Profile"):
            self.profiles[manifest.name] = Profile(manifest.name, ProfileSpec(manifest.spec), manifest.labels, origin)
        self.builder = DefinitionBuilder(store.workspace, self.profiles)
        self._tag, self._contexts = store.workspace.tag, contexts
        checks = {"Profile": self._check_profile, "Job": self._check_job, "Sweep": self._check_sweep}
        for entry in (entry for entry in self.entries if entry.manifest.kind in checks):
            try:
                checks[entry.manifest.kind](entry)
            except CtlError as error:  # a Profile that is missing, or that cannot be chosen
                path = ("profile",) if "profile" in entry.manifest.spec else ()
                self._report(self.problems, entry, [(path, str(error))])
        self._check_together()

    def of_kind(self, kind: str) -> list[Entry]:
        return [entry for entry in self.entries if entry.manifest.kind == kind]

    def refuse_if_any(self, *more: Iterable[Problem]) -> None:
        if problems := [*self.problems, *(problem for some in more for problem in some)]:
            raise Refused(sorted(problems, key=lambda problem: problem[:2]))

    def refuse_if_empty(self) -> None:
        if not self.entries:
            raise CtlError("no specs were found; ctl reads files that end in .yaml or .yml")

    def redefine_job(self, name: str, old: Definition) -> Definition:
        """Return the new definition of a Job that this apply does not name, but changes through a Profile."""
        with _blaming(f"job/{name}"):
            new = self.builder.define(old.written, old.labels, EnvironmentChoices.of(old), old.target, **old.ancestry)
        _insist(f"job/{name}", check_job(new))
        return new

    def redefine_sweep(self, sweep: Sweep) -> SweepDefinitions:
        who, choices = f"sweep/{sweep.name}", EnvironmentChoices.of(sweep.trial)
        with _blaming(who):
            trial = self.builder.define(sweep.trial.written, {}, choices)
        _insist(who, check_job(trial, _points_to_check(sweep.spec, trial.spec)))
        _insist(who, check_pool(sweep.spec, trial))
        parts = self._parts(sweep.name, sweep.spec, sweep.labels, choices, sweep.trial.ancestry)
        _insist(who, check_notify(parts.notify))
        return parts

    def _parts(
        self, name: str, spec: SweepSpec, labels: Doc, choices: EnvironmentChoices, ancestry: Doc
    ) -> SweepDefinitions:
        old = self._stored_sweeps.get(name)
        return define_sweep(self.builder, name, spec, labels, choices, self._tag, old.target if old else None, ancestry)

    def _check_profile(self, entry: Entry) -> None:
        spec = self.profiles[entry.name].spec
        try:
            profiles.lineage(self.profiles, entry.name)
        except CtlError as error:
            self._report(self.problems, entry, [(("extends",), str(error))])
        unknown = [
            (("storage", *path), f"only ${{{{ user }}}} is known here, not {name}")
            for path, name in placeholders(list(spec.storage))
            if name != "user"
        ]
        self._report(self.problems, entry, unknown)
        if unknown:
            self.profiles[entry.name] = self.profiles[entry.name]._replace(spec=spec.replace(storage=None))

    def _check_job(self, entry: Entry) -> None:
        old, written = self._stored_jobs.get(entry.name), JobSpec(entry.manifest.spec)
        definition = self.builder.define(
            written, entry.manifest.labels, entry.choices, old.definition.target if old else None, **_ancestry(entry)
        )
        self.jobs[entry.name] = definition
        if not self._report(self.problems, entry, check_job(definition), definition):
            self._report(self.machine_problems, entry, self._machine_problems(entry, definition, {}), definition)

    def _check_sweep(self, entry: Entry) -> None:
        spec, inside = SweepSpec(entry.manifest.spec), ("template",)
        if len(entry.name) > LONGEST_SWEEP_NAME:
            self.problems.append(
                entry.manifest.name_problem(f"a Sweep's may have at most {LONGEST_SWEEP_NAME} characters")
            )
        if self._report(self.problems, entry, check_size(spec)):
            return
        trial = self.builder.define(spec.template, {}, entry.choices)
        points = _points_to_check(spec, trial.spec)
        faults = self._report(self.problems, entry, check_job(trial, points), trial, inside)
        faults += self._report(self.problems, entry, check_sweep(spec, trial.spec))
        faults += self._report(self.problems, entry, conflicts.among_trials(spec, trial.spec), trial, inside)
        if not faults and not self._report(self.problems, entry, check_pool(spec, trial)):
            parts = self.sweeps[entry.name] = self._parts(
                entry.name, spec, entry.manifest.labels, entry.choices, _ancestry(entry)
            )
            self._report(self.problems, entry, check_notify(parts.notify))
            self._report(self.machine_problems, entry, self._machine_problems(entry, trial, points[0]), trial, inside)

    def _machine_problems(self, entry: Entry, definition: Definition, point: Doc) -> Findings:
        yield from self.builder.machine_problems(definition)
        spec, project = definition.spec, entry.origin.project
        yield from _misplaced_script(spec, entry.origin)
        for name, secret in spec.secrets.items():
            if not os.access(absolute(secret.file, project), os.R_OK):
                yield ("secrets", name), f"cannot read {secret.file}; create it, readable by you alone"
        try:
            tree = self._contexts.tree(entry.origin, spec.code)
        except CtlError as error:
            yield ("code",), str(error)
            return
        if folder := conflicts.filled_early(spec.working_dir, entry.name, spec, point):
            relative = os.path.normpath(os.path.expanduser(folder))
            if tree and not os.path.isabs(relative):
                if relative != "." and not any(path.startswith(f"{relative}/") for path in tree.items):
                    yield ("workingDir",), f"the code has no folder {folder}"
            elif not os.path.isdir(absolute(folder, project)) and not spec.container:
                yield ("workingDir",), f"{absolute(folder, project)} is not a folder"

    def _check_together(self) -> None:
        """Report each conflict between Jobs, against the first of them that this apply names."""
        named = {entry.name: entry for entry in self.entries if entry.manifest.kind != "Profile"}
        stored = (run for run in self._stored_jobs.values() if not self.prunes(run.origin))
        jobs = {run.job: (run.definition.spec, run.origin.project) for run in stored}
        jobs |= {name: (each.spec, named[name].origin.project) for name, each in self.jobs.items()}
        kept = (each for each in self._stored_sweeps.values() if not self.prunes(each.origin))
        sweeps = {each.name: (each.spec, each.trial.spec) for each in kept}
        sweeps |= {name: (SweepSpec(named[name].manifest.spec), each.trial.spec) for name, each in self.sweeps.items()}
        for names, path, message in conflicts.find(jobs, sweeps, all_known=not self.problems):
            for entry in [named[name] for name in names if name in named][:1]:
                self._report(self.problems, entry, [(path, message)])

    def _report(
        self,
        into: list[Problem],
        entry: Entry,
        findings: Iterable[tuple[Path, str]],
        definition: Definition | None = None,
        inside: tuple[str, ...] = (),
    ) -> int:
        """Add findings to a list of problems, and return how many there were, counting those left unsaid."""
        manifest, count = entry.manifest, 0
        for path, message in findings:
            count += 1
            if _may_follow(message, manifest.dropped):
                continue
            giver = definition and definition.origins.get(".".join(part for part in path if isinstance(part, str)))
            into.append(manifest.problem((*inside, *path), message + (f" (from Profile {giver})" if giver else "")))
        return count


def _points_to_check(spec: SweepSpec, template: JobSpec) -> list[Doc]:
    """Return a sample of the trials' points, and one for the promoted Job."""
    points = sample_points(spec, template)
    return [*points, {**points[0], **(spec.promote.params if spec.promote else {})}]


def _ancestry(entry: Entry) -> Doc:
    own = entry.manifest.own
    return {} if own is None else {"own": JobSpec(own), "inherited": inherited(entry.manifest)}


def _misplaced_script(spec: JobSpec, origin: Origin) -> Findings:
    """Find a script that the command names as if it started in the spec's own folder."""
    if spec.working_dir or spec.setup or spec.container or origin.source or (spec.code and spec.code.sub_path != "."):
        return
    command, beside = spec.command or "", os.path.dirname(origin.file)
    words = command if isinstance(command, list) else [] if re.search(r"\b(cd|pushd)\b", command) else command.split()
    for word in (word for word in words if re.fullmatch(r"[\w./-]+\.(py|sh)", word) and word[0] != "/"):
        if beside and os.path.isfile(f"{beside}/{word}") and not os.path.exists(f"{origin.project}/{word}"):
            remedy = f"it is beside the spec, so add workingDir: {os.path.relpath(beside, origin.project)}"
            yield (
                ("command",),
                f"{word} is not in the project root, {origin.project}, where the program starts; {remedy}",
            )


@contextlib.contextmanager
def _blaming(who: str) -> Iterator[None]:
    try:
        yield
    except CtlError as error:
        raise CtlError(f"{who} depends on these Profiles: {error}") from None


def _insist(who: str, findings: Findings) -> None:
    for path, message in findings:
        raise CtlError(f"with these Profiles, {who} would be invalid: {Problem('', 0, path, message)}")


def _may_follow(message: str, dropped: Sequence[Path]) -> bool:
    """Return whether a problem may be only the echo of a field that was refused, and then left out."""
    fields = {part for path in dropped for part in path[1:] if isinstance(part, str)} - {"template", "resources"}
    is_lack = message.startswith(("is required", "needs", "has nothing", "the template never"))
    if fields & {"grid", "points", "search"}:
        fields.add("params")
    return bool(dropped) and (is_lack or not fields.isdisjoint(re.findall(r"\w+", message)))
