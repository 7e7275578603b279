"""A sweep's leaderboard, and its winner."""

import csv
import io
import re
from collections.abc import Iterable

from controller.model.errors import CtlError
from controller.model.spec.job import JobSpec
from controller.model.spec.objects import API_VERSION
from controller.model.sweep import Sweep
from controller.plan import leaderboard
from controller.plan.leaderboard import Row
from controller.protocol.codec import Doc
from controller.protocol.values import text
from controller.store.store import Store


class Results:
    """Ranks the trials of sweeps."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def leaderboard(self, sweep: Sweep) -> list[Row]:
        return leaderboard.rows(sweep, self._store.runs.of_sweep(sweep.name))


def param_names(rows: list[Row]) -> list[str]:
    return list(dict.fromkeys(name for row in rows for name in row.params))


def flat(rows: list[Row]) -> list[Doc]:
    """Return the rows with a column for each param, as a spreadsheet or a data frame wants them."""
    names, more = param_names(rows), ("spread", "count", "code")
    return [
        {"rank": row.rank, "name": row.name, "phase": str(row.phase), "value": row.value}
        | {f"params.{name}": row.params.get(name) for name in names}
        | {"problem": row.problem}
        | {name: value for name, value in row.document().items() if name in more}
        for row in rows
    ]


def to_csv(rows: list[Doc], header: Iterable[str] = ()) -> str:
    names, out = list(dict.fromkeys(name for row in rows for name in row)) or list(header), io.StringIO()
    writer = csv.writer(out, lineterminator="\n")
    writer.writerow(map(_inert, names))
    writer.writerows([_inert(text(row.get(name))) for name in names] for row in rows)
    return out.getvalue()


def best_job(sweep: Sweep) -> Doc:
    if sweep.best is None:
        raise CtlError(
            f"sweep/{sweep.name} has " + ("no trial with a value" if sweep.spec.objective else "no objective")
        )
    template = sweep.spec.template.without(JobSpec.notify)
    spec = template.replace(params={**template.params, **sweep.spec.repeats[0], **sweep.best.params}).data
    return {"apiVersion": API_VERSION, "kind": "Job", "metadata": {"name": f"{sweep.name}-winner"}, "spec": spec}


def _inert(cell: str) -> str:
    """Return a cell that a spreadsheet will not run as a formula. A negative number is not one."""
    cell = cell.replace("\r", " ")
    is_number = re.fullmatch(r"-\d+(\.\d+)?([eE][-+]?\d+)?", cell)
    return f"'{cell}" if re.match(r"\s*[=+\-@]|\t", cell) and not is_number else cell
