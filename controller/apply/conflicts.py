"""How Jobs that are each valid can be wrong together."""

import graphlib
import itertools
import os
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from controller.manifests.job_checks import Findings
from controller.manifests.problems import Path
from controller.model.errors import suggestion
from controller.model.spec.job import JobSpec
from controller.model.spec.sweep import SweepSpec
from controller.model.sweep import pool_name, promoted_name
from controller.model.user import user_name
from controller.protocol.codec import Doc
from controller.protocol.files import absolute
from controller.protocol.values import fill, param_values, placeholders

Jobs = Mapping[str, tuple[JobSpec, str]]  # each one's spec and project root
Sweeps = Mapping[str, JobSpec]  # each one's template


class Conflict(NamedTuple):
    names: list[str]
    path: Path
    message: str


def find(jobs: Jobs, sweeps: Sweeps, *, all_known: bool) -> Iterator[Conflict]:
    """Unless `all_known`, a Job that seems to be missing may be in a file that could not be read."""
    yield from _dependencies(jobs, sweeps, all_known)
    yield from _checkpoint_folders(jobs)
    for sweep in sweeps:
        for name in jobs.keys() & {pool_name(sweep), promoted_name(sweep)}:
            yield Conflict([name, sweep], (), f'the Sweep "{sweep}" needs the name of the Job "{name}"; rename one')


def among_trials(sweep: SweepSpec, template: JobSpec) -> Findings:
    path = template.checkpoint.path if template.checkpoint else ""
    used = {name for _, name in placeholders(path)}
    parts: tuple[Doc, ...] = (sweep.axes, sweep.search.space, *sweep.base_points)
    varied = {f"params.{name}" for part in parts for name in part}
    is_outside = path.startswith(("/", "~", "..")) or "workingDir" in used
    if is_outside and not used & {"run.dir", "run.id", "job.name"} and not varied <= used:
        yield ("checkpoint", "path"), "would be one folder for several trials; put ${{ run.id }} in it"


def filled_early(template: str, job: str, spec: JobSpec, point: Doc, **more: str) -> str:
    """Empty if it depends on something that is not known until there is a run."""
    values = {"user": user_name(), "job.name": job, **param_values({**spec.params, **point}), **more}
    return fill(template, values) if all(name in values for _, name in placeholders(template)) else ""


def _dependencies(jobs: Jobs, sweeps: Sweeps, all_known: bool) -> Iterator[Conflict]:
    after = {
        name: spec.after_names for name, spec in {**{name: job[0] for name, job in jobs.items()}, **sweeps}.items()
    }
    known = {*jobs, *map(promoted_name, sweeps)}
    for name, awaited in after.items() if all_known else ():
        for missing in (each for each in awaited if each not in known):
            remedy = suggestion(missing, known, otherwise="apply it too")
            if missing in sweeps:
                remedy = f"; name its promoted Job, {promoted_name(missing)}"
            path = ("template", "after") if name in sweeps else ("after",)
            yield Conflict([name], path, f'there is no Job "{missing}"{remedy}')
    try:
        graphlib.TopologicalSorter(after).prepare()
    except graphlib.CycleError as error:
        yield Conflict(error.args[1], ("after",), f"these wait for each other: {' > '.join(error.args[1])}")


def _checkpoint_folders(jobs: Jobs) -> Iterator[Conflict]:
    claims = []
    for name, (spec, project) in jobs.items():
        if spec.checkpoint and (path := spec.checkpoint.path):
            start = absolute(filled_early(spec.working_dir, name, spec, {}), project)
            if os.path.isabs(pattern := os.path.expanduser(filled_early(path, name, spec, {}, workingDir=start))):
                stem, *glob = re.split(r"[*?\[]", os.path.normpath(pattern))
                claims.append((stem if glob else f"{stem}/", name))
    for (stem, first), (other, second) in itertools.pairwise(sorted(claims)):
        if other.startswith(stem):
            message = (
                f"{first} and {second} would resume from each other's checkpoints in {stem}; give each its own folder"
            )
            yield Conflict([second, first], ("checkpoint", "path"), message)
