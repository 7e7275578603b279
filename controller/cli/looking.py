"""get, describe, events and results."""

import sys
from collections.abc import Callable

import click

from controller.cli import tables
from controller.cli.common import command, complete_names, emit, open_client, output, remark, subjects
from controller.client.local import LocalClient
from controller.model.errors import CtlError
from controller.model.run import Event, Run
from controller.views import documents
from controller.views.selection import reference

_watch = click.option("-w", "--watch", is_flag=True, help="Keep it up to date, until Ctrl-C.")


@command()
@subjects
@output("wide", "name", "json", "yaml")
@_watch
def get(words: tuple[str, ...], selector: str, output: str | None, watch: bool) -> None:
    """List Jobs and Sweeps, or name a kind: jobs, sweeps, profiles or sources.

    With no kind, a sweep is one row. `ctl get jobs` lists its trials too.
    """
    client = _fresh_client()

    def listing() -> str:
        found = client.selector.select(words, selector).subjects
        return (
            "\n".join(map(reference, found))
            if output == "name"
            else tables.overview(client, found, wide=output == "wide")
        )

    def show_data() -> None:
        found = client.selector.select(words, selector)
        items = [client.documents.document(each) for each in found.subjects]
        emit(items[0] if found.is_single else {"items": items}, str(output))

    if output in ("json", "yaml"):
        show_data()
        while watch:
            client.driver.await_change()
            show_data()
    elif watch:
        _watch_listing(client, listing)
    elif shown := listing():
        click.echo(shown)
    elif output != "name":
        click.echo(
            f"Nothing {'matches' if words or selector else 'has been applied'} in {client.workspace.path}.", err=True
        )


@command()
@subjects
def describe(words: tuple[str, ...], selector: str) -> None:
    """Explain a Job or Sweep: what it is doing, why, and what ctl will do next."""
    from controller.cli.describing import describe as text_of

    client = _fresh_client()
    click.echo(
        "\n\n\n".join(text_of(client, each) for each in client.selector.select(words, selector).subjects)
        or "Nothing matches."
    )


@command()
@subjects
@output("json", "yaml")
@_watch
@click.option("--tail", default=200, show_default=True, type=click.IntRange(min=1), help="How many.")
def events(words: tuple[str, ...], selector: str, output: str | None, watch: bool, tail: int) -> None:
    """Show what has happened, oldest first."""
    client, last = _fresh_client(), 0
    named = client.selector.select(words, selector).work if words or selector else []
    filters = [(each.job, "") if isinstance(each, Run) else ("", each.name) for each in named]
    while True:
        found: dict[int, Event] = {}
        for job, sweep in filters if words or selector else [("", "")]:
            found |= client.events(name=job, sweep=sweep, after=last, limit=tail)
        shown = sorted(found.items())[-tail:]
        if output and (shown or not watch):
            emit({"items": [documents.event_document(*each) for each in shown]}, output)
        elif shown:
            click.echo("\n".join(tables.event_line(event) for _, event in shown))
        if not watch:
            return
        last = max(found, default=last)
        client.driver.await_change()


@command()
@click.argument("name", metavar="SWEEP", shell_complete=complete_names)
@output("json", "yaml", "csv")
@click.option("--best", is_flag=True, help="Print the winner as a Job's spec.")
def results(name: str, output: str | None, best: bool) -> None:
    """Print a sweep's leaderboard."""
    from controller.protocol.values import text
    from controller.views import results as board

    client = _fresh_client()
    sweep = client.selector.sweep_named(name)
    if best and output == "csv":
        raise CtlError("--best prints a spec, which has no CSV form")
    if best:
        return emit(board.best_job(sweep), output or "yaml")
    rows = client.results.leaderboard(sweep)
    if output == "csv":
        return click.echo(board.to_csv(rows), nl=False)
    if output:
        return emit({"items": [row._asdict() for row in rows]}, output)
    names, metric = board.param_names(rows), (sweep.spec.objective and sweep.spec.objective.metric) or "value"
    cells = [
        [
            row.rank,
            row.name,
            row.phase,
            None if row.value is None else f"{row.value:.6g}",
            *(text(row.params.get(each)) for each in names),
            row.problem,
        ]
        for row in rows
    ]
    return click.echo(
        tables.table(["RANK", "TRIAL", "PHASE", metric.upper(), *(each.upper() for each in names), ""], cells)
    )


def _fresh_client() -> LocalClient:
    client = open_client()
    client.driver.refresh()
    remark("warning", *client.driver.staleness())
    return client


def _watch_listing(client: LocalClient, listing: Callable[[], str]) -> None:
    if sys.stdout.isatty():
        from controller.cli.live import live

        with live() as show:
            while True:
                show(listing())
                client.driver.await_change(2)
    shown: set[tuple[str, ...]] = set()
    while True:  # in a pipe, a row is printed again when its name, phase or progress changes
        rows = {
            tuple(row.split("   ")[:1] + [cell.strip() for cell in row.split("   ")[1:] if cell.strip()][:2]): row
            for row in listing().splitlines()
        }
        for key in (key for key in rows if key not in shown):
            click.echo(rows[key])
        shown = set(rows)
        client.driver.await_change()
