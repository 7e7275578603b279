"""history, compare and export: what ran."""

import os
import sys
import tempfile

import click

from controller.cli import tables
from controller.cli.common import command, complete_names, emit, fresh_client, output, remark
from controller.views.history import differences, in_words, run_at


@command()
@click.argument("name", shell_complete=complete_names)
@output("json", "yaml")
def history(name: str, output: str | None) -> None:
    """List every run that a Job has had, newest first, and what changed."""
    items = fresh_client().history.documents(name.removeprefix("job/"))
    if output:
        return emit({"items": items}, output)
    rows = [
        [
            each["runId"] + " *" * each["current"],
            each["phase"],
            each["creationTime"],
            len(each["attempts"]),
            each["commit"] and each["commit"][:10] + "+" * each["dirty"],
            "; ".join(each["changes"]),
        ]
        for each in items
    ]
    return click.echo(tables.table(("RUN", "PHASE", "MADE", "ATTEMPTS", "COMMIT", "CHANGED"), rows))


@command()
@click.argument("first", metavar="A", shell_complete=complete_names)
@click.argument("second", metavar="B", shell_complete=complete_names)
@output("json", "yaml")
def compare(first: str, second: str, output: str | None) -> None:
    """Show how two Jobs or runs differ in spec, params, code, environment (names only) and metrics."""
    selector = fresh_client().selector
    found = differences(selector.one_run(first), selector.one_run(second))
    if output:
        return emit({"items": [each._asdict() for each in found]}, output)
    rows = [[each.topic, each.name, _shown(each.first), _shown(each.second)] for each in found]
    return click.echo(tables.table(("", "", first, second), rows) if rows else "They do not differ.")


@command()
@click.argument("name", metavar="RUN", shell_complete=complete_names)
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, allow_dash=True))
@click.option("--attempt", default=0, help="Whose spec and code. Default: the last attempt's.")
def export(name: str, folder: str, attempt: int) -> None:
    """Write a run's spec and exact code into a new folder, from which `ctl apply DIR` runs it again.

    RUN is a Job's name, a run's id, or a run's folder, which needs no database.
    """
    from controller.apply.export import export as write
    from controller.remote import archives

    run = ("/" in name and os.path.isdir(name) and run_at(name)) or fresh_client().selector.one_run(name)
    if folder == "-":
        with tempfile.TemporaryDirectory() as scratch:
            remark("note", *write(run, attempt, f"{scratch}/{run.id}"))
            return archives.write(f"{scratch}/{run.id}", sys.stdout.buffer)
    remark("note", *write(run, attempt, os.path.abspath(folder)))
    return click.echo(
        f"{run.id} exported; ctl apply {folder} runs it again, in another workspace or under another name"
    )


def _shown(value: object) -> str | None:
    return None if value is None else in_words(value)
