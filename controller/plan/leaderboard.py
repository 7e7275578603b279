"""A sweep's results as rows, best first."""

import statistics
from collections.abc import Sequence
from typing import NamedTuple

from controller.model.run import Run
from controller.model.sweep import Sweep
from controller.plan import ranking
from controller.plan.ranking import Group
from controller.plan.sweeps import Members
from controller.protocol.codec import Doc
from controller.protocol.phases import WITH_RESULT, Phase


class Row(NamedTuple):
    rank: int | None  # None for a trial with no value
    name: str
    phase: str
    value: float | None
    params: Doc
    problem: str
    code: str | None = None  # only where the trials differ in code
    # These are only for `meanOver`, where a row is a group of trials and its value their mean.
    trials: list[str] | None = None
    count: int | None = None  # type: ignore[assignment]
    spread: float | None = None

    def document(self) -> Doc:
        unused = (*(() if self.code else ("code",)), *(() if self.trials else ("trials", "count", "spread")))
        return {name: value for name, value in self._asdict().items() if name not in unused}


def rows(sweep: Sweep, members: Sequence[Run]) -> list[Row]:
    trials = Members.of(members).trials
    places = {group.trials[0].id: place for place, group in enumerate(ranking.ranked(sweep.spec, trials), 1)}
    differ_in_code = len({run.context.snapshot for run in trials}) > 1
    found = []
    for group in ranking.groups(sweep.spec, trials):
        row = _row(group, places.get(group.trials[0].id))
        if sweep.spec.mean_over:
            row = row._replace(trials=[run.job for run in group.trials], count=len(group.values), spread=group.spread)
        if differ_in_code:
            row = row._replace(code=", ".join(sorted({run.context.code_label for run in group.trials})))
        found.append(row)
    return sorted(found, key=lambda row: row.rank or len(found) + 1)


def _row(group: Group, place: int | None) -> Row:
    run = next((run for run in group.trials if run.phase is not Phase.SUCCEEDED), group.trials[0])
    score = run.score if run.phase in WITH_RESULT else None
    has_message = run.phase in (Phase.FAILED, Phase.CANCELLED, Phase.EARLY_STOPPED)
    problem = group.shortfall or (run.message if has_message else score.problem if score else "")
    so_far = [each.score.value for each in group.trials if score and each.score and each.score.value is not None]
    value = group.mean if group.values else statistics.fmean(so_far) if so_far else None
    return Row(place, group.trials[0].job, run.phase, value, group.params, problem)
