"""The Jobs and Sweeps that `after` joins, as the store has them, and what a run takes from those before it."""

import json
from collections.abc import Iterable, Iterator, Sequence

from controller.model import resolve
from controller.model.errors import CtlError
from controller.model.run import Input, Role, Run
from controller.model.sweep import Sweep
from controller.plan import leaderboard, pipelines
from controller.plan.pipelines import Step
from controller.protocol import files
from controller.protocol.checkpoints import Checkpoints
from controller.protocol.codec import Doc
from controller.protocol.values import param_values, typed
from controller.reconcile import metrics
from controller.store.store import Store


class Pipeline:
    """Reads each Job and Sweep once. `runs` and `sweeps` stand in for stored ones, to preview an apply."""

    def __init__(self, store: Store, runs: Sequence[Run] = (), sweeps: Sequence[Sweep] = ()) -> None:
        self._store = store
        self._work: dict[str, Run | Sweep | None] = {run.job: run for run in runs if run.current}
        self._work |= {sweep.name: sweep for sweep in sweeps}
        self._steps: dict[str, Step] = {}

    def find(self, name: str) -> Run | Sweep | None:
        if name not in self._work:
            self._work[name] = self._store.runs.current([name]).get(name) or self._store.sweeps.get(name)
        return self._work[name]

    def reference(self, name: str) -> str:
        return f"{'sweep' if isinstance(self.find(name), Sweep) else 'job'}/{name}"

    def steps(self, names: Iterable[str]) -> dict[str, Step]:
        """Return the steps of these names, and of all that they come after."""
        waiting, found = list(names), dict[str, Step]()
        while waiting:
            if (name := waiting.pop()) not in found and (work := self.find(name)):
                found[name] = step = self._step(name, work)
                waiting += filter(None, (*step.after, step.follows))
        return found

    def all_steps(self) -> dict[str, Step]:
        """Return every step that comes after another, with those that it comes after."""
        jobs = (run.job for run in self._store.runs.of_sweep("") if run.after)
        sweeps = (
            each.name for each in self._store.sweeps.all().values() if each.trial.spec.after or each.following.run
        )
        return self.steps([*jobs, *sweeps])

    def stale_because(self, work: Run | Sweep) -> str:
        """Return why a run or a sweep is stale, or "" if it is not."""
        if isinstance(work, Sweep):
            is_joined = work.trial.spec.after or work.following.run
            return pipelines.stale(self.steps([work.name])).get(work.name, "") if is_joined else ""
        if not work.inputs:
            return ""
        return pipelines.stale(self.steps(work.after) | {work.job: pipelines.step_of_run(work)}).get(work.job, "")

    def inputs(self, run: Run) -> tuple[Input, ...]:
        """Return what the run takes from `after`. Raises CtlError for a value that cannot be had.

        A run that has started keeps what it started with, so that its result is of one input.
        """
        kept, inputs = {each.name: each for each in run.inputs if run.attempts}, []
        for name in run.after:
            used = [each for each in run.definition.spec.after_placeholders if each.startswith(f"after.{name}.")]
            is_enough = name in kept and kept[name].values.keys() >= {*used}
            inputs.append(kept[name] if is_enough else self._input(name, used))
        return tuple(inputs)

    def _step(self, name: str, work: Run | Sweep) -> Step:
        if name not in self._steps:
            if isinstance(work, Sweep):
                followed = self.find(work.spec.checkpoints_of.job) if work.spec.checkpoints_of else None
                members = self._store.runs.of_sweep(name)
                step = pipelines.step_of_sweep(work, members, followed if isinstance(followed, Run) else None)
            elif work.role is Role.PROMOTED and (sweep := self.find(work.sweep)):
                step = Step(self._step(work.sweep, sweep).version, follows=work.sweep)
            else:
                step = pipelines.step_of_run(work)
            self._steps[name] = step
        return self._steps[name]

    def _input(self, name: str, used: list[str]) -> Input:
        work = self.find(name)
        if work is None:
            raise CtlError(f"{name} no longer exists")
        version = self._step(name, work).version
        best = work if isinstance(work, Run) else self.find(work.best.name) if work.best else None
        run = best if isinstance(best, Run) else None
        values: Doc = {}
        for placeholder in used:
            field = placeholder.removeprefix(f"after.{name}.").removeprefix("best.")
            try:
                if isinstance(work, Sweep) and field == "results":
                    values[placeholder] = self._write_results(work, version)
                elif run is None:
                    raise CtlError(f"sweep/{name} has no trial with a value")
                else:
                    values[placeholder] = _value(run, field)
            except CtlError as error:
                raise CtlError(f"${{{{ {placeholder} }}}}: {error}") from None
        return Input(name, version, run.folder.path if run and not run.collected else "", values)

    def _write_results(self, sweep: Sweep, version: str) -> str:
        rows = leaderboard.rows(sweep, self._store.runs.of_sweep(sweep.name))
        path = f"{sweep.context.shared_dir.path}/results/{sweep.name}-{version[:8]}.json"
        files.write(path, json.dumps({"items": [typed(row.document()) for row in rows]}, indent=2))
        return path


def checkpoints(run: Run) -> Checkpoints:
    return Checkpoints(resolve.policy(run.definition).checkpoint, run.folder, run.values)


def _value(run: Run, field: str) -> object:
    kind, _, name = field.partition(".")
    if kind in ("params", "metrics"):
        known = param_values(run.params) if kind == "params" else dict(_metrics(run))
        if field not in known:
            others = ", ".join(each.partition(".")[2] for each in list(known)[:8]) or "none"
            raise CtlError(f'job/{run.job} has no {kind.removesuffix("s")} "{name}"; it has {others}')
        return known[field]
    if run.collected:
        raise CtlError(
            f"the folder of job/{run.job} has been collected; ctl rerun {run.sweep or run.job} makes it anew"
        )
    if field == "dir":
        return run.folder.path
    if (newest := checkpoints(run).newest()) is None:
        raise CtlError(f"job/{run.job} has no checkpoint in {run.folder.path}")
    return newest.path


def _metrics(run: Run) -> Iterator[tuple[str, object]]:
    recorded = run.attempts[-1].metrics if run.attempts else {}
    for name, value in (recorded if run.collected else metrics.read(run).latest).items():
        yield f"metrics.{name}", value
