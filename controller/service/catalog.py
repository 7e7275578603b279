"""A set of spec files, read and checked as a whole against what is already applied."""

import graphlib
import itertools
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from controller.manifests import reader
from controller.manifests.job_checks import Findings, check_job
from controller.manifests.problems import Problem, suggestion
from controller.manifests.sweep_checks import LONGEST_NAME, check_size, check_sweep, sample_points
from controller.manifests.validate import Manifest, validate
from controller.model import profiles
from controller.model.definition import Definition, Origin, Profile
from controller.model.errors import CtlError, Refused
from controller.model.run import Run
from controller.model.sweep import pool_name, promoted_name, ranges
from controller.runner.codec import Doc
from controller.runner.program import absolute
from controller.runner.values import fill, param_values, placeholders
from controller.service.contexts import Contexts
from controller.service.definitions import Definer, Wishes, user_name
from controller.service.sweep_specs import Parts, check_pool, define_sweep
from controller.sources.folder import SpecFile
from controller.store.store import Store

MOST_OBJECTS = 20_000


class Entry(NamedTuple):
    manifest: Manifest
    origin: Origin

    @property
    def name(self) -> str:
        return self.manifest.name


def read_specs(spec_files: Sequence[SpecFile]) -> tuple[list[Entry], list[Problem]]:
    documents, problems = [], []
    for each in spec_files:
        found, unreadable = reader.read(each.name, each.content)
        documents += [(document, each.origin) for document in found]
        problems += unreadable
        if len(documents) > MOST_OBJECTS:
            raise Refused(
                [f"{each.name}: more than {MOST_OBJECTS:,} objects in one apply; use a Sweep, or apply in parts"]
            )
    entries: dict[tuple[bool, str], Entry] = {}
    for document, origin in documents:
        manifest, invalid = validate(document)
        problems += invalid
        if (
            manifest
            and (
                first := entries.setdefault(
                    (manifest.kind == "Profile", manifest.name), Entry(manifest, origin)
                ).manifest
            )
            is not manifest
        ):
            where = f"{first.document.file}:{first.document.line}"
            problems.append(
                document.problem(
                    ("metadata", "name"), f'"{manifest.name}" is also a {first.kind} in {where}; rename one'
                )
            )
    return list(entries.values()), problems


class Catalog:
    """`problems` would be problems anywhere. `misfits` are this machine's, and stop only an apply."""

    def __init__(
        self,
        store: Store,
        spec_files: Sequence[SpecFile],
        contexts: Contexts,
        prunes: Callable[[Origin], bool] | None = None,
    ) -> None:
        self.entries, self.problems = read_specs(spec_files)
        self.misfits: list[Problem] = []
        self.jobs: dict[str, Definition] = {}
        self.sweeps: dict[str, Parts] = {}
        self.prunes = prunes or (lambda _: False)
        self.stored_profiles = store.profiles.all()
        self.profiles = {name: each for name, each in self.stored_profiles.items() if not self.prunes(each.origin)}
        for manifest, origin in self.of_kind("Profile"):
            self.profiles[manifest.name] = Profile(manifest.name, manifest.spec, manifest.labels, origin)
        self.definer = Definer(store.workspace, self.profiles)
        self._store, self._contexts, self._wishes = store, contexts, Wishes.from_environment()
        checks = {"Profile": self._check_profile, "Job": self._check_job, "Sweep": self._check_sweep}
        for entry in self.entries:
            try:
                checks[entry.manifest.kind](entry)
            except CtlError as error:  # a Profile that is missing, or that cannot be chosen
                self._report(
                    self.problems, entry, [(("profile",) if "profile" in entry.manifest.spec else (), str(error))]
                )
        self._check_together()

    def of_kind(self, kind: str) -> list[Entry]:
        return [entry for entry in self.entries if entry.manifest.kind == kind]

    def refuse_if_any(self, *more: Iterable[Problem]) -> None:
        if problems := [*self.problems, *(problem for some in more for problem in some)]:
            raise Refused(sorted(problems, key=lambda problem: problem[:2]))

    def refuse_if_empty(self) -> None:
        if not self.entries:
            raise CtlError("no specs were found; ctl reads files that end in .yaml or .yml")

    def recheck(self, who: str, definition: Definition, sweep: Doc | None = None) -> None:
        """For what this apply does not name, but changes through a Profile."""
        points = sample_points(sweep, definition.spec) if sweep else [{}]
        for path, message in check_job(definition.spec, points, definition.origins):
            raise CtlError(f"with these Profiles, {who} would be invalid: {Problem('', 0, path, message)}")

    def _check_profile(self, entry: Entry) -> None:
        spec = entry.manifest.spec
        try:
            profiles.lineage(self.profiles, entry.name)
        except CtlError as error:
            self._report(self.problems, entry, [(("extends",), str(error))])
        unknown = [
            (("storage", *path), f"only ${{{{ user }}}} is known here, not {name}")
            for path, name in placeholders(spec.get("storage"))
            if name != "user"
        ]
        self._report(self.problems, entry, unknown)
        if unknown:
            self.profiles[entry.name] = self.profiles[entry.name]._replace(spec={**spec, "storage": None})

    def _check_job(self, entry: Entry) -> None:
        definition = self.definer.define(entry.manifest.spec, entry.manifest.labels, self._wishes)
        self.jobs[entry.name] = definition
        if not self._report(self.problems, entry, check_job(definition.spec, inherited=definition.origins), definition):
            self._report(self.misfits, entry, self._misfits(entry, definition, {}), definition)

    def _check_sweep(self, entry: Entry) -> None:
        spec, inside = entry.manifest.spec, ("template",)
        if len(entry.name) > LONGEST_NAME:
            self.problems.append(
                entry.manifest.document.problem(
                    ("metadata", "name"), f"a Sweep's name may have at most {LONGEST_NAME} characters"
                )
            )
        if self._report(self.problems, entry, check_size(spec)):
            return
        trial = self.definer.define(spec["template"], {}, self._wishes)
        points = sample_points(spec, trial.spec)
        overridden = [{**points[0], **((spec.get("promote") or {}).get("params") or {})}]
        faults = self._report(
            self.problems, entry, check_job(trial.spec, points + overridden, trial.origins), trial, inside
        )
        faults += self._report(self.problems, entry, check_sweep(spec, trial.spec))
        faults += self._report(self.problems, entry, _shared_checkpoints(spec, trial.spec), trial, inside)
        if not faults and not self._report(self.problems, entry, check_pool(spec, trial)):
            self.sweeps[entry.name] = define_sweep(
                self.definer, entry.name, spec, entry.manifest.labels, self._wishes, self._store.workspace.tag
            )
            self._report(self.misfits, entry, self._misfits(entry, trial, points[0]), trial, inside)

    def _misfits(self, entry: Entry, definition: Definition, point: Doc) -> Findings:
        yield from self.definer.unfit(definition)
        spec, project = definition.spec, entry.origin.project
        for name, secret in spec.get("secrets", {}).items():
            if not os.access(absolute(secret["file"], project), os.R_OK):
                yield ("secrets", name), f"cannot read {secret['file']}; create it, readable by you alone"
        try:
            tree = self._contexts.tree(entry.origin, spec.get("code"))
        except CtlError as error:
            yield ("code",), str(error)
            return
        if folder := _filled(spec.get("workingDir", ""), _early_values(entry.name, spec, point)):
            relative = os.path.normpath(os.path.expanduser(folder))
            if tree and not os.path.isabs(relative):
                if relative != "." and not any(path.startswith(f"{relative}/") for path in tree.items):
                    yield ("workingDir",), f"the code has no folder {folder}"
            elif not os.path.isdir(absolute(folder, project)) and "container" not in spec:
                yield ("workingDir",), f"{absolute(folder, project)} is not a folder"

    def _check_together(self) -> None:
        stored = {run.job: run for run in self._store.runs.of_sweep("") if not self.prunes(run.origin)}
        entries = {entry.name: entry for entry in self.entries if entry.manifest.kind != "Profile"}
        specs = {name: run.definition.spec for name, run in stored.items()} | {
            name: each.spec for name, each in self.jobs.items()
        }
        sweeps = {*self._store.sweeps.names(), *(entry.name for entry in self.of_kind("Sweep"))}
        known = {*specs, *entries.keys() - sweeps, *map(promoted_name, sweeps)}
        after = {
            name: spec.get("after", [])
            for name, spec in (specs | {n: p.trial.spec for n, p in self.sweeps.items()}).items()
        }
        for name, entry in entries.items():
            path = ("template", "after") if name in sweeps else ("after",)
            for missing in (each for each in after.get(name, ()) if each not in known and not self.problems):
                remedy = (
                    f"; name its promoted Job, {promoted_name(missing)}"
                    if missing in sweeps
                    else suggestion(missing, known, otherwise="apply it too")
                )
                self._report(self.problems, entry, [(path, f'there is no Job "{missing}"{remedy}')])
        for name in (each(sweep) for sweep in sweeps for each in (pool_name, promoted_name)):
            if name in specs and (culprit := entries.get(name) or entries.get(name.rpartition("-")[0])):
                self.problems.append(
                    culprit.manifest.document.problem(
                        ("metadata", "name"), f'the Job "{name}" has a name that a Sweep needs; rename one'
                    )
                )
        try:
            graphlib.TopologicalSorter(after).prepare()
        except graphlib.CycleError as error:
            circle = error.args[1]
            for entry in [entries[name] for name in circle if name in entries][:1]:
                self._report(self.problems, entry, [(("after",), f"these wait for each other: {' > '.join(circle)}")])
        self._check_checkpoint_folders(specs, entries, stored)

    def _check_checkpoint_folders(
        self, specs: dict[str, Doc], entries: dict[str, Entry], stored: dict[str, Run]
    ) -> None:
        claims = []
        for name, spec in specs.items():
            if path := spec.get("checkpoint", {}).get("path"):
                project = (entries[name] if name in entries else stored[name]).origin.project
                values = _early_values(name, spec, {})
                values["workingDir"] = absolute(_filled(spec.get("workingDir", ""), values), project)
                if os.path.isabs(pattern := os.path.expanduser(_filled(path, values))):
                    stem, *glob = re.split(r"[*?\[]", os.path.normpath(pattern))
                    claims.append((stem if glob else f"{stem}/", name))
        claims.sort()
        for (stem, first), (other, second) in itertools.pairwise(claims):
            if other.startswith(stem) and (name := second if second in entries else first) in entries:
                message = (
                    f"{first} and {second} would resume from each other's checkpoints in {stem}; "
                    "give each its own folder"
                )
                self._report(self.problems, entries[name], [(("checkpoint", "path"), message)])

    def _report(
        self,
        into: list[Problem],
        entry: Entry,
        findings: Iterable[tuple[tuple[str | int, ...], str]],
        definition: Definition | None = None,
        inside: tuple[str, ...] = (),
    ) -> int:
        """Returns how many there were. One that may only follow from a field that is already refused goes unsaid."""
        manifest, count = entry.manifest, len(entry.manifest.dropped)
        for path, message in findings:
            count += 1
            if manifest.dropped and not message.startswith(("unknown placeholder", "ctl owns", "cannot go with")):
                continue
            if "params." in message and any(
                part in ("params", "grid", "points", "search") for each in manifest.dropped for part in each
            ):
                continue
            giver = definition and definition.origins.get(".".join(part for part in path if isinstance(part, str)))
            into.append(manifest.problem((*inside, *path), message + (f" (from Profile {giver})" if giver else "")))
        return count


def _early_values(name: str, spec: Doc, point: Doc) -> Doc:
    return {"user": user_name(), "job.name": name, **param_values({**spec.get("params", {}), **point})}


def _filled(template: str, values: Doc) -> str:
    """Empty if it depends on something that is not known yet."""
    return fill(template, values) if all(name in values for _, name in placeholders(template)) else ""


def _shared_checkpoints(sweep: Doc, template: Doc) -> Iterator[tuple[tuple[str, ...], str]]:
    path = template.get("checkpoint", {}).get("path", "")
    used = {name for _, name in placeholders(path)}
    varied = {
        f"params.{name}"
        for part in (sweep.get("grid") or {}, ranges(sweep), *(sweep.get("points") or ()))
        for name in part
    }
    is_outside = path.startswith(("/", "~", "..")) or "workingDir" in used
    if is_outside and not used & {"run.dir", "run.id", "job.name"} and not varied <= used:
        yield ("checkpoint", "path"), "would be one folder for several trials; put ${{ run.id }} in it"
