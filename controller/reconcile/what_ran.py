"""The record in each attempt's spec.json, by which a run folder explains itself with no database."""

from collections.abc import Iterable
from typing import NamedTuple

from controller.model import resolve
from controller.model.definition import CodeOrigin, RunContext, Target, define
from controller.model.run import Input, Run
from controller.model.spec.job import JobSpec
from controller.plan import attempts
from controller.plan.observation import Records
from controller.protocol import budget
from controller.protocol.codec import Doc, decode
from controller.protocol.phases import Phase, Reason
from controller.protocol.run_folder import RunFolder


class WhatRan(NamedTuple):
    written: JobSpec = JobSpec({})
    spec: JobSpec = JobSpec({})  # with its Profiles' defaults
    labels: Doc = {}
    sweep: str = ""
    backend: str = ""
    user: str = ""
    project: str = ""
    commit: str = ""
    code: CodeOrigin = CodeOrigin()
    environment: tuple[str, ...] = ()  # the names only, since the values may be secret
    inputs: tuple[Input, ...] = ()
    # The runner adds these, since the trials of an array share the rest.
    name: str = ""
    point: Doc = {}
    params: Doc = {}

    @classmethod
    def of(cls, run: Run, environment: Iterable[str] = ()) -> "WhatRan":
        definition, context = run.definition, run.context
        written, spec = (each.without(JobSpec.notify) for each in (definition.written, definition.spec))
        known = cls(written, spec, definition.labels, run.sweep, definition.target.kind, context.user, context.project)
        return known._replace(
            commit=context.commit, code=context.code, environment=tuple(sorted(environment)), inputs=run.inputs
        )


def recorded(folder: RunFolder, number: int) -> WhatRan | None:
    """Return an attempt's record, or None if its runner was of a release that kept none."""
    data = folder.what_ran(number)
    return decode(WhatRan, data) if data else None


def best_known(run: Run, number: int = 0) -> WhatRan:
    """Return the record of an attempt, the last by default, or else what the database knows of the run."""
    found = recorded(run.folder, number or run.last_number)
    return found or WhatRan.of(run)._replace(name=run.job, point=run.point, params=run.params)


def run_in(folder: RunFolder, name: str) -> Run | None:
    """Return a run that the database does not have, as far as its folder tells."""
    if not (found := folder.attempts()):
        return None
    what = recorded(folder, found[-1].number) or WhatRan(name=name)
    definition = define(what.written, what.spec, Target(what.backend), (folder.root,), labels=what.labels)
    snapshot = what.project if what.commit else ""
    context = RunContext(folder.root, found[-1].token[:6], what.user, what.project, "", snapshot, what.commit)
    run = Run(folder.id, what.name, definition, context._replace(code=what.code), found[0].start_time, point=what.point)
    run = attempts.absorb(run._replace(current=False), Records(tuple(found), inputs=what.inputs))
    verdict = budget.verdict(run.charged, resolve.policy(definition))
    verdict = verdict or budget.Verdict(Phase.CANCELLED, Reason.RETIRED, "its folder tells of no end")
    return run._replace(verdict=verdict, finished=found[-1].end_time, observed=run.generation, **verdict._asdict())
