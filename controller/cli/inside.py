"""top, stacks, exec and cp: looking inside a run."""

import os
import sys

import click

from controller.cli import tables
from controller.cli.common import (
    EndsAtDashes,
    command,
    complete_names,
    emit,
    fresh_client,
    output,
    printable,
    remark,
    state_option,
)
from controller.model.errors import CtlError, NotFound
from controller.model.run import Run
from controller.model.units import format_memory
from controller.protocol import files
from controller.protocol.codec import Doc
from controller.protocol.phases import Phase
from controller.remote import archives

_MOST_JOBS = 20
_job = click.argument("name", metavar="JOB", shell_complete=complete_names)


@command()
@click.argument("name", metavar="[JOB]", default="", shell_complete=complete_names)
@output("json", "yaml")
def top(name: str, output: str | None) -> None:
    """Show CPU, memory and GPU use by node and rank, beside what was asked for. With no name, of 20 running Jobs."""
    client, items, rows = fresh_client(), list[Doc](), list[list[object]]()
    running, count = (
        ([client.selector.one_run(name)], 1) if name else client.selector.page(None, Phase.RUNNING, "", 0, _MOST_JOBS)
    )
    for run in running:
        try:
            found = client.inspector(run).usage()
        except CtlError as error:
            if name:
                raise
            remark("warning", error)
            continue
        items += [{"name": run.job, **row} for row in found]
        rows += [
            [run.job, row["node"], row["rank"], row["cpus"], _size(row["memory"]), _gpus(row), _asked(run)]
            for row in found
        ]
    if output:
        return emit({"items": items}, output)
    click.echo(
        tables.table(("JOB", "NODE", "RANK", "CPUS", "MEMORY", "GPUS", "EACH NODE ASKED FOR"), rows)
        if rows
        else "Nothing is running."
    )
    if any(item["gpus"] is None for item in items):
        remark("note", "nvidia-smi is missing on a node, or does not answer, so its GPUs cannot be seen")
    return remark("note", *[f"{count - len(running)} more are running; name one"] * (count > len(running)))


@command()
@_job
def stacks(name: str) -> None:
    """Print every rank's Python stack, equal ones once, without pausing the program.

    For a Job that is not running, print those that were saved when it last hung.
    """
    from controller.admin.inspection import saved_stacks

    client = fresh_client()
    run = client.selector.one_run(name)
    if not run.open_attempt and (found := saved_stacks(run)):
        remark("note", f"job/{run.job} is {run.phase}; these are from when it last hung")
    else:
        found = client.inspector(run).stacks()
    texts = [
        f"{'Ranks' if ranks[1:] else 'Rank'} {', '.join(ranks)}:\n{stack.rstrip()}" for stack, ranks in found.items()
    ]
    click.echo(printable("\n\n".join(texts)) or f"No Python is running in job/{run.job}.")


@click.command("exec", cls=EndsAtDashes)
@state_option
@click.argument("name", metavar="JOB [-- COMMAND]", shell_complete=complete_names)
@click.option("--node", default="0", help="A node's name, or its number in the Job. Default: the first.")
@click.pass_context
def exec_(ctx: click.Context, name: str, node: str) -> int:
    """Run a command in a running Job's allocation, folder, environment and container. Default: bash."""
    client = fresh_client()
    terminal = sys.stdin.isatty() and sys.stdout.isatty()
    return client.inspector(client.selector.one_run(name)).execute(
        ctx.meta["arguments"] or ["bash"], node, terminal=terminal
    )


@command()
@click.argument("source", metavar="JOB:PATH", shell_complete=complete_names)
@click.argument("destination", metavar="DEST", type=click.Path(allow_dash=True))
def cp(source: str, destination: str) -> None:
    """Copy a file or a folder out of a run's folder. With - for DEST, write a tar archive to standard output."""
    name, colon, inside = source.partition(":")
    if not colon:
        raise click.UsageError(f"write JOB:PATH, as in {name}:logs")
    run = fresh_client().selector.one_run(name)
    path = os.path.normpath(os.path.join(run.folder.path, inside))
    if not f"{path}/".startswith(f"{run.folder.path}/") or not files.exists(path):
        has = ", ".join(sorted(files.names(run.folder.path))[:10]) or "nothing"
        raise NotFound(f"the folder of job/{run.job} has no {inside}; it has {has}")
    if destination == "-":
        archives.write(path, sys.stdout.buffer)
    else:
        archives.copy(path, destination)


def _size(count: int) -> str:
    return f"{count / 2**30:.1f}G" if count >= 1 << 30 else f"{count >> 20}M"


def _gpus(row: Doc) -> str | None:
    if row["gpus"] is None:
        return "unknown"
    cards = (
        f"{each['number']}: {each['load']:.0%}, {_size(each['memory'])} of {_size(each['capacity'])}"
        for each in row["gpus"]
    )
    return "; ".join(cards) or None


def _asked(run: Run) -> str:
    request = run.request
    amounts = (
        f"{request.cpus_per_node} CPU",
        request.memory_per_node and format_memory(request.memory_per_node),
        request.gpus_per_node and f"{request.gpus_per_node} GPU",
    )
    return ", ".join(each for each in amounts if isinstance(each, str))
