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
Sweeps = Mapping[str, tuple[SweepSpec, JobSpec]]  # each one's spec, and its template under the Profiles


class Conflict(NamedTuple):
    names: list[str]
    path: Path
    message: str


def find(jobs: Jobs, sweeps: Sweeps, *, all_known: bool) -> Iterator[Conflict]:
    """Yield the conflicts among Jobs and Sweeps.

    Unless `all_known`, a Job that seems to be missing may be in a file that could not be read.
    """
    yield from _dependencies(jobs, sweeps, all_known)
    yield from _checkpoint_folders(jobs)
    for sweep in sweeps:
        for name in jobs.keys() & {pool_name(sweep), promoted_name(sweep)}:
            yield Conflict([name, sweep], (), f'the Sweep "{sweep}" needs the name of the Job "{name}"; rename one')


def among_trials(sweep: SweepSpec, template: JobSpec) -> Findings:
    path = template.checkpoint.path if template.checkpoint else ""
    used = {name for _, name in placeholders(path)}
    parts: tuple[Doc, ...] = (sweep.axes, sweep.search.space, *sweep.base_points)
    varied = {f"params.{name}" for part in (*parts, ["checkpoint"] if sweep.checkpoints_of else []) for name in part}
    is_outside = path.startswith(("/", "~", "..")) or "workingDir" in used
    if is_outside and not used & {"run.dir", "run.id", "run.firstJobId", "job.name"} and not varied <= used:
        yield ("checkpoint", "path"), "would be one folder for several trials; put ${{ run.id }} in it"


def filled_early(template: str, job: str, spec: JobSpec, point: Doc, **more: str) -> str:
    """Fill in a template before there is a run, or return "" if it needs one."""
    values = {"user": user_name(), "job.name": job, **param_values({**spec.params, **point}), **more}
    return fill(template, values) if all(name in values for _, name in placeholders(template)) else ""


def _dependencies(jobs: Jobs, sweeps: Sweeps, all_known: bool) -> Iterator[Conflict]:
    specs = {name: spec for name, (spec, _) in jobs.items()} | {name: spec for name, (_, spec) in sweeps.items()}
    promoted = {promoted_name(name): name for name, (sweep, _) in sweeps.items() if sweep.promote}
    followed = {name: sweep.checkpoints_of.job for name, (sweep, _) in sweeps.items() if sweep.checkpoints_of}
    known = specs.keys() | promoted.keys()
    for name, spec in specs.items() if all_known else ():
        inside = ("template",) if name in sweeps else ()
        for missing in (each for each in spec.after_names if each not in known):
            remedy = suggestion(missing, known, otherwise="apply it too")
            yield Conflict([name], (*inside, "after"), f'there is no Job "{missing}", nor such a Sweep{remedy}')
        for path, placeholder in placeholders(spec.data) if spec.after else ():
            if fault := _after_fault(placeholder.removeprefix("..."), jobs, sweeps):
                yield Conflict([name], (*inside, *path), f"${{{{ {placeholder} }}}}: {fault}")
    for name, job in followed.items() if all_known else ():
        source = specs.get(promoted.get(job, job)) if job not in sweeps else None
        if source is None:
            remedy = suggestion(job, jobs, otherwise="apply it too")
            yield Conflict([name], ("checkpointsOf", "job"), f'there is no Job "{job}"{remedy}')
        elif not (source.checkpoint and source.checkpoint.path):
            yield Conflict(
                [name, job], ("checkpointsOf",), f"job/{job} has no checkpoint.path, to say what a checkpoint is"
            )
    graph = {name: [*spec.after_names, *filter(None, [followed.get(name)])] for name, spec in specs.items()}
    try:
        graphlib.TopologicalSorter(graph | {best: [sweep] for best, sweep in promoted.items()}).prepare()
    except graphlib.CycleError as error:
        yield Conflict(error.args[1], ("after",), f"these wait for each other: {' > '.join(error.args[1])}")


def _after_fault(placeholder: str, jobs: Jobs, sweeps: Sweeps) -> str:
    """Return why a placeholder cannot be had from the Job or Sweep that it names, if that is known already."""
    head, name, field = [*placeholder.split(".", 2), "", ""][:3]
    is_of_sweep = field == "results" or field.startswith("best.")
    if head != "after" or (name not in jobs and name not in sweeps):
        return ""
    if name in jobs and is_of_sweep:
        return f"{name} is a Job, which has dir, checkpoint, params.X and metrics.X"
    if name in sweeps and not is_of_sweep:
        return f"{name} is a Sweep; write after.{name}.best.{field}"
    if name in sweeps and field != "results" and not sweeps[name][0].objective:
        return f"sweep/{name} has no objective, to say which trial is best"
    spec = jobs[name][0] if name in jobs else sweeps[name][1]
    if field.removeprefix("best.") == "checkpoint" and not (spec.checkpoint and spec.checkpoint.path):
        return f"{name} has no checkpoint.path, to say what a checkpoint is"
    if name in jobs and field.startswith("params.") and field not in (known := param_values(spec.params)):
        return f"job/{name} has no such param{suggestion(field, known)}"
    return ""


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
