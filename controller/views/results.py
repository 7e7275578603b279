"""A sweep's leaderboard."""

import csv
import io
import re
from typing import NamedTuple

from controller.model.errors import CtlError
from controller.model.run import Run
from controller.model.spec.job import JobSpec
from controller.model.spec.objects import API_VERSION
from controller.model.sweep import Sweep
from controller.plan.sweeps import Members, ranked
from controller.protocol.codec import Doc
from controller.protocol.phases import Phase
from controller.protocol.values import text
from controller.store.store import Store


class Row(NamedTuple):
    rank: int | None  # None for a trial with no value
    name: str
    phase: str
    value: float | None
    params: Doc
    problem: str


class Results:
    """Ranks the trials of sweeps."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def leaderboard(self, sweep: Sweep) -> list[Row]:
        trials = Members.of(self._store.runs.of_sweep(sweep.name)).trials
        places = {run.id: place for place, run in enumerate(ranked(sweep, trials), 1)}
        rows = [_row(run, places.get(run.id)) for run in trials]
        return sorted(rows, key=lambda row: row.rank or len(rows) + 1)


def param_names(rows: list[Row]) -> list[str]:
    return list(dict.fromkeys(name for row in rows for name in row.params))


def to_csv(rows: list[Row]) -> str:
    names, out = param_names(rows), io.StringIO()
    writer = csv.writer(out, lineterminator="\n")
    writer.writerow(["rank", "name", "phase", "value", *(f"params.{name}" for name in names), "problem"])
    for row in rows:
        cells = [row.rank, row.name, row.phase, row.value, *(row.params.get(name) for name in names), row.problem]
        writer.writerow(_inert(text(cell)) for cell in cells)
    return out.getvalue()


def best_job(sweep: Sweep) -> Doc:
    if sweep.best is None:
        raise CtlError(
            f"sweep/{sweep.name} has " + ("no trial with a value" if sweep.spec.objective else "no objective")
        )
    template = sweep.spec.template.without(JobSpec.notify)
    spec = template.replace(params={**template.params, **sweep.best.params}).data
    return {"apiVersion": API_VERSION, "kind": "Job", "metadata": {"name": f"{sweep.name}-winner"}, "spec": spec}


def _row(run: Run, place: int | None) -> Row:
    score = run.score if run.phase is Phase.SUCCEEDED else None
    problem = score.problem if score else run.message if run.phase in (Phase.FAILED, Phase.CANCELLED) else ""
    return Row(place, run.job, run.phase, score.value if score else None, run.point, problem)


def _inert(cell: str) -> str:
    """A spreadsheet runs a cell that starts like a formula. A negative number is not one."""
    cell = cell.replace("\r", " ")
    is_number = re.fullmatch(r"-\d+(\.\d+)?([eE][-+]?\d+)?", cell)
    return f"'{cell}" if re.match(r"\s*[=+\-@]|\t", cell) and not is_number else cell
