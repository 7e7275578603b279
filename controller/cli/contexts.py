"""`ctl context`, and `ctl get --all-contexts`."""

import re
from concurrent.futures import ThreadPoolExecutor

import click

from controller.cli.common import complete_contexts, emit, remark
from controller.model.errors import CtlError
from controller.protocol.codec import Doc
from controller.remote import commands, contexts
from controller.remote.contexts import Context

_name = click.argument("name", shell_complete=complete_contexts)


@click.group()
def context() -> None:
    """Run commands on a cluster from this machine, over ssh."""


@context.command()
@click.argument("name")
@click.argument("host")
@click.option("--dir", "folder", default="", help="The workspace there, which holds state/. Default: ctl's own choice.")
@click.option("--ctl", "program", default="ctl", metavar="PATH", help="Where ctl is, if not on a login shell's PATH.")
def add(name: str, host: str, folder: str, program: str) -> None:
    """Check a cluster, and remember it. HOST is anything that ssh takes. The first one added is used from then on."""
    if name == contexts.LOCAL or not re.fullmatch(r"\w[\w.-]{0,62}", name):
        raise CtlError(
            f'"{name}" cannot name a context: use up to 63 letters, digits and _ . -, and not "{contexts.LOCAL}"'
        )
    new, known = Context(name, host, folder, program), contexts.load()
    far_side = commands.check(new)
    current = known.current if known.known else name
    contexts.save(contexts.Contexts(known.known | {name: new}, current))
    click.echo(f"context/{name} added: ctl {far_side['version']} on {host}, with its state in {far_side['state']}")
    if not far_side["slurm"]:
        remark("warning", f"sbatch is not on a login shell's PATH on {host}, so Jobs would run on that host itself")
    remark(
        "note",
        f"commands now run there; ctl context use {contexts.LOCAL} undoes that"
        if current == name
        else f"ctl context use {name} makes commands run there",
    )


@context.command()
@_name
def use(name: str) -> None:
    """Run commands in this context from now on. `local` is this machine."""
    known = contexts.load()
    contexts.save(known._replace(current="" if name == contexts.LOCAL else known.named(name).name))
    click.echo(f"Commands now run on {'this machine' if name == contexts.LOCAL else known.named(name).host}.")


@context.command("list")
def list_() -> None:
    """List the contexts. A star marks the one in use."""
    from controller.cli.tables import table

    known = contexts.load()
    rows = [["*" * (name == known.current), name, each.host, each.dir or None] for name, each in known.known.items()]
    click.echo(
        table(("", "NAME", "HOST", "DIR"), rows) if rows else "There are no contexts; ctl context add makes one."
    )


@context.command()
@_name
def remove(name: str) -> None:
    """Forget a context. Nothing changes on its cluster."""
    known = contexts.load()
    del known.known[known.named(name).name]
    contexts.save(known._replace(current="" if known.current == name else known.current))
    click.echo(f"context/{name} removed")


def get_everywhere(query: Doc, form: str | None) -> None:
    """Print the Jobs and Sweeps of every context in one table."""
    from controller.cli.tables import table

    def ask(each: Context) -> list[Doc] | str:
        try:
            return [{"context": each.name, **item} for item in commands.call(each, "find", query)]
        except CtlError as error:
            return str(error)

    if not (known := contexts.load().known):
        raise CtlError("there are no contexts; ctl context add makes one")
    # Those that may ask for a password take turns.
    answers = {name: ask(each) for name, each in known.items() if not commands.is_open(each)}
    with ThreadPoolExecutor() as threads:
        rest = [name for name in known if name not in answers]
        answers |= zip(rest, threads.map(ask, map(known.__getitem__, rest)), strict=True)
    items = [item for name in known if not isinstance(found := answers[name], str) for item in found]
    failures = {name: found for name, found in answers.items() if isinstance(found, str)}
    if form in ("json", "yaml"):
        return emit({"items": items, "unreachable": failures}, form)
    rows: list[list[object]] = [
        [
            each["context"],
            f"{each['kind'].lower()}/{each['metadata']['name']}",
            each["status"]["phase"],
            each["status"].get("slurmJobId"),
            each["status"]["message"],
        ]
        for each in items
    ]
    rows += [[name, None, "Unreachable", None, why] for name, why in failures.items()]
    return click.echo(table(("CONTEXT", "NAME", "PHASE", "JOB", "WHY"), rows))
