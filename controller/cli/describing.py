"""The text of `ctl describe`."""

import shlex
import time
from collections.abc import Iterator

from controller.cli.common import printable
from controller.cli.tables import clock, coloured, event_line, overview, sweep_progress, table, training_progress, why
from controller.client.local import LocalClient
from controller.manifests.writer import to_yaml
from controller.model.definition import Definition
from controller.model.run import Event, Role, Run
from controller.model.spec.sweep import Search
from controller.model.sweep import Sweep
from controller.model.units import format_age
from controller.protocol import slots
from controller.protocol.phases import Phase
from controller.protocol.spool import Spool
from controller.protocol.values import PLACEHOLDER, fill_words, text
from controller.views.selection import Subject, reference

_SHOWN = 10


def describe(client: LocalClient, subject: Subject) -> str:
    if isinstance(subject, Run):
        return "\n".join(_job(client, subject))
    if isinstance(subject, Sweep):
        return "\n".join(_sweep(client, subject))
    return to_yaml(client.documents.document(subject)).rstrip()


def _job(client: LocalClient, run: Run) -> Iterator[str]:
    told, spec = client.explainer.explain(run), run.definition.spec
    command, values = (
        (spec.python.callable or spec.python.submission) if spec.python else spec.command or "",
        run.values,
    )
    words = command if isinstance(command, list) else [command]
    words = [each for word in words for each in (fill_words([word], values) if word.startswith("${{ ...") else [word])]
    words = [PLACEHOLDER.sub(lambda match: text(values.get(match[1], match[0])), word) for word in words]
    left = (
        f"{field} {'unlimited' if limit is None else f'{max(0, limit - spent)} of {limit}'}"
        for field, spent, limit in told.budgets
    )
    dirty = " with uncommitted changes" if run.context.code.changes else ""
    lost = "unknown without checkpoint.path" if told.gpu_hours_lost is None else f"{told.gpu_hours_lost:.2f}"
    yield from _facts(
        {
            "Name": reference(run),
            "Labels": _pairs(run.definition.labels),
            "Phase": coloured(run.phase),
            "Why": printable(why(run)),
            "Stale": _stale(client, run),
            "Warning": run.attempts and printable("\n".join(run.attempts[-1].warnings)),
            "Progress": printable(", ".join(training_progress(run))),
            "Estimate": told.estimate
            and f"Slurm expects to start it at {clock(told.estimate)}, in {format_age(told.estimate - time.time())}",
            "Next": told.next_step,
            "Edit": run.awaits_edit and f"its job still has the earlier request; ctl requeue {run.job} replaces it",
            "Runs": printable(shlex.join(words) if isinstance(command, list) else words[0].strip()),
            "From": values["workingDir"],
            "Params": _pairs(run.params),
            "Folder": run.folder.path + " (collected)" * run.collected,
            "Code": run.context.snapshot and f"commit {run.context.commit[:10]}{dirty}, in {run.context.snapshot}",
            "After": ", ".join(f"{each.name} ({each.folder})" if each.folder else each.name for each in run.inputs)
            or ", ".join(run.after),
            "Spec": run.origin.file,
            "Back end": run.definition.target.kind + (f", job {run.job_id}" if run.job_id else ""),
            "Restarts left": run.phase is not Phase.SUCCEEDED and ", ".join(left),
            "GPU-hours": told.gpu_hours and f"{told.gpu_hours:.2f} used; lost to restarts: {lost}",
            "Granted": "; ".join(told.granted),
            "Time": run.attempts
            and ", ".join(f"{kind} {format_age(seconds)}" for kind, seconds in told.seconds.items()),
            "Uses only": told.waste and f"{'; '.join(told.waste)}; a smaller request would start sooner",
            "Value": run.score and printable(run.score.problem or run.score.value),
            "Avoiding": told.avoided_nodes and f"{', '.join(told.avoided_nodes)}, for failing our starts",
        }
    )
    yield from _origins(run.definition)
    if run.attempts:
        header = ("#", "JOB", "NODES", "STARTED", "TOOK", "OUTCOME", "EXIT", "RESUMED FROM")
        yield from ("", "Attempts:", table(header, list(_attempt_rows(run)), "  "))
    if told.last_lines:
        yield from ("", f"Last lines of rank {told.failed_rank or 0}, attempt {run.last_number}:")
        yield from (f"  {printable(line)}" for line in told.last_lines)
    yield from _events(client.events(name=run.job, limit=_SHOWN))


def _attempt_rows(run: Run) -> Iterator[list[object]]:
    for each in run.attempts:
        nodes = ",".join(each.nodes[:3]) + (f",+{len(each.nodes) - 3}" if len(each.nodes) > 3 else "")
        took = format_age((each.end_time or time.time()) - each.start_time) if each.start_time else None
        checkpoint = each.checkpoint and each.checkpoint.removeprefix(f"{run.folder.path}/")
        yield [
            each.number,
            each.job_id,
            nodes,
            clock(each.start_time),
            took,
            each.outcome or "Running",
            each.exit_code,
            checkpoint,
        ]


def _sweep(client: LocalClient, sweep: Sweep) -> Iterator[str]:
    search = sweep.spec.search
    goal, budget = sweep.spec.objective, sweep.spec.budget.gpu_hours
    yield from _facts(
        {
            "Name": reference(sweep),
            "Labels": _pairs(sweep.labels),
            "Phase": coloured(sweep.phase),
            "Why": printable(why(sweep)),
            "Stale": _stale(client, sweep),
            "Trials": f"{sweep_progress(client, sweep)}; ctl get jobs -l sweep={sweep.name} lists them",
            "Search": _pairs(search.without(Search.space).replace(method=search.method).data),
            "Objective": goal and f"{goal.goal} {goal.metric or goal.log_matches}",
            "Best": sweep.best and f"{sweep.best.value:g}, from {sweep.best.name} ({_pairs(sweep.best.params)})",
            "GPU-hours": budget and f"{client.explainer.gpu_hours(sweep):.2f} used, of {budget:g}",
            "Spec": sweep.origin.file,
        }
    )
    yield from _origins(sweep.trial)
    if members := client.progress.noteworthy_members(sweep, _SHOWN):
        yield from ("", overview(client, members))
    if any(run.role is Role.POOL and run.open_attempt for run in members):
        yield from ("", "Idle slots in the pool:", _idle_slots(sweep))
    yield from _events(client.events(sweep=sweep.name, limit=_SHOWN))


def _idle_slots(sweep: Sweep) -> str:
    state = Spool(sweep.trial.target.address).table()
    idle = slots.idle(
        state.capacity, (used for _, _, job in state.each() if job.state == "RUNNING" for used in job.slots)
    )
    rows = [
        [node, f"{free.cpus} of {whole.cpus}", f"{len(free.gpus)} of {len(whole.gpus)}"]
        for node, free, whole in zip(state.nodes, idle, state.capacity, strict=True)
    ]
    return table(("NODE", "CPUS", "GPUS"), rows, "  ")


def _facts(facts: dict[str, object]) -> Iterator[str]:
    for name, value in facts.items():
        if value:
            yield f"{name + ':':<15}" + str(value).replace("\n", "\n" + " " * 15)


def _stale(client: LocalClient, work: Run | Sweep) -> str:
    cause = client.explainer.stale([work])[0]
    return cause and f"{cause}; ctl rerun --stale runs it anew"


def _origins(definition: Definition) -> Iterator[str]:
    if definition.inherited:
        yield from ("", "From what it extends:", table(("FIELD", "FROM"), list(definition.inherited.items()), "  "))
    if definition.origins:
        yield from ("", "From Profiles:", table(("FIELD", "PROFILE"), list(definition.origins.items()), "  "))


def _events(events: dict[int, Event]) -> Iterator[str]:
    if events:
        yield from (
            "",
            "Events:",
            *(f"  {event_line(event)}" for event in sorted(events.values(), key=lambda each: each.time)),
        )


def _pairs(values: dict[str, object]) -> str:
    return printable(", ".join(f"{name}={text(value)}" for name, value in values.items()))
