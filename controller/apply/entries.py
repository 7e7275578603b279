"""The objects of one apply: those in its files, and the stored ones that it changes because they extend those."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from controller.apply.definitions import EnvironmentChoices
from controller.manifests import reader
from controller.manifests.extending import Extender
from controller.manifests.problems import Problem
from controller.manifests.validate import Manifest, validate
from controller.model.definition import Definition, Origin, Template
from controller.model.errors import Refused
from controller.model.run import Run
from controller.model.spec.job import JobSpec
from controller.model.sweep import Sweep
from controller.protocol.codec import Doc
from controller.sources.folder import SpecFile


class Entry(NamedTuple):
    manifest: Manifest
    origin: Origin
    stored: Definition | None = None  # for one that is in none of the files

    @property
    def name(self) -> str:
        return self.manifest.name

    @property
    def choices(self) -> EnvironmentChoices:
        return EnvironmentChoices.of(self.stored) if self.stored else EnvironmentChoices.from_environment()


def read(spec_files: Sequence[SpecFile]) -> tuple[list[Entry], list[Problem]]:
    documents, problems = [], []
    for each in spec_files:
        found, unreadable = reader.read(each.name, each.content)
        documents += [(document, each.origin) for document in found]
        problems += unreadable
    entries: dict[tuple[bool, str], Entry] = {}
    for document, origin in documents:
        manifest, invalid = validate(document)
        problems += invalid
        if manifest is None:
            continue
        first = entries.setdefault((manifest.kind == "Profile", manifest.name), Entry(manifest, origin)).manifest
        if first is not manifest:
            where = f"{first.document.file}:{first.document.line}"
            problems.append(manifest.name_problem(f'"{manifest.name}" is also a {first.kind} in {where}; rename one'))
    return list(entries.values()), problems


def extended(entries: list[Entry], stored: Iterable[Run | Sweep | Template]) -> tuple[list[Entry], list[Problem]]:
    """Return the entries with `extends` merged, and after them the stored work that then has another spec."""
    named = {entry.name for entry in entries if entry.manifest.kind != "Profile"}
    others = [entry for entry in _as_entries(stored) if entry.name not in named]
    parents = (entry for entry in (*entries, *others) if entry.manifest.kind in ("Job", "Template"))
    extender = Extender({entry.name: entry.manifest for entry in parents})
    merged, problems = [], []
    for entry in (*entries, *(each for each in others if each.stored and each.stored.own)):
        try:
            manifest = entry.manifest if entry.manifest.kind == "Profile" else extender.merged(entry.manifest)
        except Refused as error:
            # A stored Job keeps its merged spec when what it extends is deleted.
            problems += [] if entry.stored else [Problem("", 0, (), line) for line in error.lines]
            continue
        is_reached = not entry.stored or any(parent.name in named for parent in manifest.parents)
        if is_reached and not (entry.stored and _same(JobSpec(manifest.job_spec), entry.stored.written)):
            merged.append(entry._replace(manifest=manifest))
    return merged, problems


def _same(new: JobSpec, old: JobSpec) -> bool:
    """Return whether a spec is unchanged, passing over the null for `notify` that a sweep gives its trials."""
    return old in (new, new.replace(notify=None) if not new.notify else new)


def _as_entries(stored: Iterable[Run | Sweep | Template]) -> Iterator[Entry]:
    def entry(kind: str, name: str, labels: Doc, spec: Doc, origin: Origin, definition: Definition | None) -> Entry:
        document = reader.Document(origin.file or f"{kind.lower()}/{name}", 0, {})
        return Entry(Manifest(kind, name, labels, spec, document), origin, definition)

    for each in stored:
        if isinstance(each, Template):
            yield entry("Template", each.name, each.labels, each.spec.data, each.origin, None)
        elif isinstance(each, Run):
            known = each.definition
            yield entry("Job", each.job, known.labels, (known.own or known.written).data, each.origin, known)
        elif each.trial.own:
            spec = each.spec.replace(template=each.trial.own.data).data
            yield entry("Sweep", each.name, each.labels, spec, each.origin, each.trial)
