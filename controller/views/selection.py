"""What a command's arguments name: `KIND NAME`, `KIND/NAME` or a bare name, and `-l`."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple, cast

from controller.model.definition import Profile
from controller.model.errors import CtlError, NotFound
from controller.model.run import Role, Run
from controller.model.source import Source
from controller.model.sweep import Sweep
from controller.protocol.codec import Doc
from controller.store.store import Store

KINDS = ("job", "sweep", "profile", "source")

Subject = Run | Sweep | Profile | Source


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


def select(store: Store, words: Sequence[str], selector: str = "") -> Selection:
    matches = _matcher(selector)
    kind = _kind(words[0]) if words else ""
    names = words[1:] if kind else words
    with store.reading():
        if not names:
            found = _everything(store, kind, with_trials=bool(kind or selector))
        else:
            found = [_named(store, *(_split(name) if "/" in name else (kind, name))) for name in names]
    return Selection([each for each in found if matches(labels_of(each))], len(names) == 1 and not selector)


def select_some(store: Store, words: Sequence[str], selector: str, everything: bool) -> Selection:
    """For commands that change things, which never assume that all are meant."""
    if not (selector or everything or [word for word in words[:1] if not _kind(word)] or words[1:]):
        raise CtlError("name a Job or a Sweep, or select some with -l or --all")
    found = select(store, words, selector)
    if not found.subjects:
        raise NotFound("nothing matches")
    sweeps = {each.name for each in found.subjects if isinstance(each, Sweep)}
    return found._replace(
        subjects=[each for each in found.subjects if not (isinstance(each, Run) and each.sweep in sweeps)]
    )


def job_named(store: Store, name: str) -> Run:
    return cast(Run, _named(store, "job", name))


def sweep_named(store: Store, name: str) -> Sweep:
    return cast(Sweep, _named(store, "sweep", name.removeprefix("sweep/")))


def _kind(word: str) -> str:
    return next((kind for kind in KINDS if word.lower() in (kind, f"{kind}s")), "")


def _split(word: str) -> tuple[str, str]:
    kind, _, name = word.partition("/")
    if not _kind(kind):
        hint = "; this command takes names, not files" if word.endswith((".yaml", ".yml", "/")) else ""
        raise CtlError(f'"{kind}" is not a kind; use job, sweep or profile{hint}')
    return _kind(kind), name


def _everything(store: Store, kind: str, *, with_trials: bool) -> list[Subject]:
    if kind in ("profile", "source"):
        return list((store.profiles if kind == "profile" else store.sources).all().values())
    sweeps = store.sweeps.all()
    owners = [] if kind == "sweep" else ["", *sweeps] if with_trials else [""]
    runs = [run for owner in owners for run in store.runs.of_sweep(owner) if run.role is not Role.POOL]
    return [
        *sorted(runs, key=lambda run: (run.sweep, run.position, run.job)),
        *([] if kind == "job" else sweeps.values()),
    ]


def _named(store: Store, kind: str, name: str) -> Subject:
    lookups: dict[str, Callable[[str], Subject | None]] = {
        "job": lambda name: store.runs.current([name]).get(name),
        "sweep": store.sweeps.get,
        "profile": store.profiles.get,
        "source": store.sources.get,
    }
    for each in [kind] if kind else KINDS:
        if (found := lookups[each](name)) is not None:
            return found
    from controller.manifests.problems import suggestion

    known = [*store.runs.names("", 500), *store.sweeps.names()]
    other = next((f"; did you mean {each}/{name}?" for each in KINDS if lookups[each](name)), "")
    if name[:1].isdecimal():  # Slurm's id, from the column beside the name
        runs = (run for run in _everything(store, "job", with_trials=True) if isinstance(run, Run))
        other = next((f"; job {name} is job/{run.job}" for run in runs if run.job_id == name), other)
    remedy = other or suggestion(name, known, otherwise="ctl get lists what there is")
    raise NotFound(f'there is no {kind.capitalize() or "Job or Sweep"} "{name}" in {store.workspace.path}{remedy}')


def _matcher(selector: str) -> Callable[[Doc], bool]:
    tests = []
    for term in filter(None, map(str.strip, selector.split(","))):
        if not (match := re.fullmatch(r"(!?)([\w./-]+)\s*(?:(!=|==?)\s*(.*))?", term)):
            raise CtlError(f'"{term}" is not a selector; write key=value, key!=value, key or !key')
        tests.append(match.groups())

    def holds(labels: Doc, absent: str, key: str, operator: str | None, value: str) -> bool:
        return (labels.get(key) == value) != (operator == "!=") if operator else (key in labels) != bool(absent)

    return lambda labels: all(holds(labels, *test) for test in tests)
