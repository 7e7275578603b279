"""What a command's arguments name: `KIND NAME`, `KIND/NAME` or a bare name, and `-l`."""

import contextlib
import json
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple, cast

from controller.model.definition import Profile, Template
from controller.model.errors import CtlError, NotFound, suggestion
from controller.model.run import Role, Run
from controller.model.source import Source
from controller.model.sweep import Sweep
from controller.protocol.codec import Doc
from controller.protocol.phases import Phase
from controller.protocol.values import param_values, text, typed
from controller.store.store import Store
from controller.views.history import History

KINDS = ("job", "sweep", "template", "profile", "source")

Subject = Run | Sweep | Template | Profile | Source


class Selection(NamedTuple):
    subjects: list[Subject]
    is_single: bool  # one name was given, so one object is printed and not a list

    @property
    def work(self) -> list[Run | Sweep]:
        return list(map(as_work, self.subjects))


def as_work(subject: Subject) -> Run | Sweep:
    if not isinstance(subject, Run | Sweep):
        raise CtlError(f"{reference(subject)} is not a Job or a Sweep")
    return subject


def reference(subject: Subject) -> str:
    return f"job/{subject.job}" if isinstance(subject, Run) else f"{type(subject).__name__.lower()}/{subject.name}"


def labels_of(subject: Subject) -> Doc:
    if isinstance(subject, Source):
        return {}
    return subject.definition.labels if isinstance(subject, Run) else subject.labels


class Selector:
    """Finds the objects that a command names."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def select(self, words: Sequence[str], selector: str = "", *, run_ids: bool = False) -> Selection:
        """Return what the words and the labels select. With `run_ids`, a word that is no name may be a run's id."""
        matches = _matcher(selector)
        # A Job or Sweep may be named `job` or `sweeps`, and then its name outranks the kind.
        is_name = len(words) == 1 and bool(_kind(words[0])) and self._exists(words[0])
        kind = _kind(words[0]) if words and not is_name else ""
        names = words[1:] if kind else words
        with self._store.reading():
            if not names:
                found = self._everything(kind, with_trials=bool(kind or selector))
            else:
                found = [self._named(*(_split(name) if "/" in name else (kind, name)), run_ids) for name in names]
        return Selection([each for each in found if matches(labels_of(each))], len(names) == 1 and not selector)

    def select_some(self, words: Sequence[str], selector: str, everything: bool) -> Selection:
        """Return the selection for a command that changes things, which never assumes that all are meant."""
        if not (selector or everything or words[1:] or (words and (not _kind(words[0]) or self._exists(words[0])))):
            raise CtlError("name a Job or a Sweep, or select some with -l or --all")
        found = self.select(words, selector)
        if not found.subjects:
            raise NotFound("nothing matches")
        sweeps = {each.name for each in found.subjects if isinstance(each, Sweep)}
        return found._replace(
            subjects=[each for each in found.subjects if not (isinstance(each, Run) and each.sweep in sweeps)]
        )

    def filtered(self, words: Sequence[str], selector: str, phases: Sequence[str], where: Sequence[str]) -> Selection:
        """Return the selection less what is in other phases or has other params. Trials are searched too."""
        found = self.select(words or (["jobs"] if where else []), selector)
        if not phases and not where:
            return found
        if unknown := set(phases) - set(Phase):
            raise CtlError(f'"{min(unknown)}" is not a phase; they are {", ".join(Phase)}')
        tests = list(map(_condition, where))
        work = (each for each in found.subjects if isinstance(each, Run | Sweep))
        kept = (each for each in work if not phases or each.phase in phases)
        return Selection([each for each in kept if all(test(each) for test in tests)], False)

    def one_run(self, *words: str) -> Run:
        """Return the run that a Job's name or a run's id stands for."""
        found = self.select(words, run_ids=True)
        if found.is_single and isinstance(run := found.subjects[0], Run):
            return run
        sweep = next((each.name for each in found.subjects if isinstance(each, Sweep)), "")
        raise CtlError("name one Job" + (f"; ctl get jobs -l sweep={sweep} lists this sweep's trials" if sweep else ""))

    def page(self, sweep: str | None, phase: str, text: str, offset: int, limit: int) -> tuple[list[Run], int]:
        """Return some of the Jobs that match, and how many match in all."""
        return self._store.runs.page(sweep, phase, text, offset, limit)

    def jobs(self) -> list[Run]:
        """Return the Jobs that belong to no sweep."""
        return self._store.runs.of_sweep("")

    def trials(self, sweep: str) -> list[Run]:
        return sorted(
            (run for run in self._store.runs.of_sweep(sweep) if run.role is Role.TRIAL), key=lambda run: run.position
        )

    def sweeps(self) -> list[Sweep]:
        return list(self._store.sweeps.all().values())

    def sweep_names(self) -> list[str]:
        return sorted(self._store.sweeps.names())

    def completions(self, prefix: str) -> list[str]:
        return [
            name
            for name in (*self._store.runs.names(prefix, 200), *self.sweep_names(), *self._store.templates.all())
            if name.startswith(prefix)
        ]

    def param_names(self, name: str) -> list[str]:
        """Return the params of a Job, a Sweep or a Template, or with no name those of all Jobs, for completion."""
        found = self.select([name]).subjects if name else self.jobs()
        specs = (
            each.definition.spec if isinstance(each, Run) else each.trial.spec if isinstance(each, Sweep) else each.spec
            for each in found
            if isinstance(each, Run | Sweep | Template)
        )
        return sorted({param for spec in specs for param in param_values(spec.params)})

    def _exists(self, name: str) -> bool:
        return bool(self._store.runs.current([name]) or self._store.sweeps.get(name))

    def job_named(self, name: str) -> Run:
        return cast(Run, self._named("job", name))

    def sweep_named(self, name: str) -> Sweep:
        return cast(Sweep, self._named("sweep", name.removeprefix("sweep/")))

    def _everything(self, kind: str, *, with_trials: bool) -> list[Subject]:
        if kind == "template":
            return list(self._store.templates.all().values())
        if kind in ("profile", "source"):
            return list((self._store.profiles if kind == "profile" else self._store.sources).all().values())
        sweeps = self._store.sweeps.all()
        owners = [] if kind == "sweep" else ["", *sweeps] if with_trials else [""]
        runs = [run for owner in owners for run in self._store.runs.of_sweep(owner) if run.role is not Role.POOL]
        return [
            *sorted(runs, key=lambda run: (run.sweep, run.position, run.job)),
            *([] if kind == "job" else sweeps.values()),
        ]

    def _named(self, kind: str, name: str, run_ids: bool = False) -> Subject:
        lookups: dict[str, Callable[[str], Subject | None]] = {
            "job": lambda name: self._store.runs.current([name]).get(name),
            "sweep": self._store.sweeps.get,
            "template": self._store.templates.get,
            "profile": self._store.profiles.get,
            "source": self._store.sources.get,
        }
        for each in [kind] if kind else KINDS:
            if (found := lookups[each](name)) is not None:
                return found
        if run_ids and kind in ("", "job") and (run := History(self._store).run(name)):
            return run
        known = [*self._store.runs.names("", 500), *self._store.sweeps.names()]
        other = next((f"; did you mean {each}/{name}?" for each in KINDS if lookups[each](name)), "")
        if name[:1].isdecimal():  # Slurm's id, from the column beside the name
            runs = (run for run in self._everything("job", with_trials=True) if isinstance(run, Run))
            other = next((f"; job {name} is job/{run.job}" for run in runs if run.job_id == name), other)
        remedy = other or suggestion(name, known, otherwise="ctl get lists what there is")
        raise NotFound(
            f'there is no {kind.capitalize() or "Job or Sweep"} "{name}" in {self._store.workspace.path}{remedy}'
        )


def _kind(word: str) -> str:
    return next((kind for kind in KINDS if word.lower() in (kind, f"{kind}s")), "")


def _split(word: str) -> tuple[str, str]:
    kind, _, name = word.partition("/")
    if not _kind(kind):
        hint = "; this command takes names, not files" if word.endswith((".yaml", ".yml", "/")) else ""
        raise CtlError(f'"{kind}" is not a kind; use job, sweep, template or profile{hint}')
    return _kind(kind), name


def _condition(term: str) -> Callable[[Run | Sweep], bool]:
    """Return the test for `params.NAME=VALUE` or `!=`. Numbers are compared as numbers, so 1e-4 is 0.0001."""
    if not (match := re.fullmatch(r"(params\.[\w.-]+?)(!=|==?)(.*)", term, re.DOTALL)):
        raise CtlError(f'"{term}" is not a condition; write params.NAME=VALUE or params.NAME!=VALUE')
    name, operator, wanted = match.groups()

    def holds(work: Run | Sweep) -> bool:
        values = param_values(work.params) if isinstance(work, Run) else {}
        is_equal = name in values and text(values[name]) == wanted
        with contextlib.suppress(ValueError, KeyError):
            is_equal = is_equal or typed(values[name]) == json.loads(wanted)
        return is_equal != (operator == "!=")

    return holds


def _matcher(selector: str) -> Callable[[Doc], bool]:
    tests = []
    for term in filter(None, map(str.strip, selector.split(","))):
        if not (match := re.fullmatch(r"(!?)([\w./-]+)\s*(?:(!=|==?)\s*(.*))?", term)):
            raise CtlError(f'"{term}" is not a selector; write key=value, key!=value, key or !key')
        tests.append(match.groups())

    def holds(labels: Doc, absent: str, key: str, operator: str | None, value: str) -> bool:
        return (labels.get(key) == value) != (operator == "!=") if operator else (key in labels) != bool(absent)

    return lambda labels: all(holds(labels, *test) for test in tests)
