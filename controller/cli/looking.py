"""get, describe, events and results."""

import sys
from collections.abc import Callable

import click

from controller.cli import tables
from controller.cli.common import (
    bookmarks,
    command,
    complete_names,
    complete_params,
    emit,
    fresh_client,
    output,
    remark,
    subjects,
)
from controller.client.local import LocalClient
from controller.model.errors import CtlError
from controller.model.run import Event, Run
from controller.protocol.phases import Phase
from controller.views import documents
from controller.views.selection import reference

_watch = click.option("-w", "--watch", is_flag=True, help="Keep it up to date, until Ctrl-C.")


@command()
@subjects
@output("wide", "name", "json", "yaml")
@_watch
@click.option(
    "--phase",
    "phases",
    multiple=True,
    type=click.Choice([each.value for each in Phase], case_sensitive=False),
    metavar="PHASE",
    help="Only those in this phase.",
)
@click.option(
    "--where",
    multiple=True,
    metavar="params.X=VALUE",
    shell_complete=complete_params,
    help="Only the Jobs and trials with this param; != works too.",
)
@click.option("--all-contexts", is_flag=True, help="Those of every context, in one table.")
def get(
    words: tuple[str, ...],
    selector: str,
    output: str | None,
    watch: bool,
    phases: tuple[str, ...],
    where: tuple[str, ...],
    all_contexts: bool,
) -> None:
    """List Jobs and Sweeps, or name a kind: jobs, sweeps, templates, profiles or sources.

    With no kind, a sweep is one row. `ctl get jobs` lists its trials too.
    """
    if all_contexts:
        from controller.cli.contexts import get_everywhere

        if watch or output in ("wide", "name"):
            raise click.UsageError("--all-contexts cannot go with --watch, -o wide or -o name")
        get_everywhere({"words": words, "selector": selector, "phases": phases, "where": where}, output)
        return
    client = fresh_client()

    def listing() -> str:
        found = client.selector.filtered(words, selector, phases, where).subjects
        return (
            "\n".join(map(reference, found))
            if output == "name"
            else tables.overview(client, found, wide=output == "wide")
        )

    def show_data() -> None:
        found = client.selector.filtered(words, selector, phases, where)
        items = client.documents.documents(found.subjects)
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
            f"Nothing {'matches' if words or selector or phases or where else 'is applied'} in "
            f"{client.workspace.path}.",
            err=True,
        )


@command()
@subjects
def describe(words: tuple[str, ...], selector: str) -> None:
    """Explain a Job or Sweep: what it is doing, why, and what ctl will do next."""
    from controller.cli.describing import describe as text_of

    client = fresh_client()
    click.echo(
        "\n\n\n".join(text_of(client, each) for each in client.selector.select(words, selector, run_ids=True).subjects)
        or "Nothing matches."
    )


@command()
@subjects
@output("json", "yaml")
@_watch
@click.option("--tail", default=200, show_default=True, type=click.IntRange(min=1), help="How many.")
@click.option("--bookmark", "last", hidden=True, default=0)
def events(words: tuple[str, ...], selector: str, output: str | None, watch: bool, tail: int, last: int) -> None:
    """Show what has happened, oldest first."""
    client = fresh_client()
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
        options = ["--watch", "--selector", selector, "--tail", "5000", *(["-o", output] if output else [])]
        bookmarks.leave(["events", *words, *options, "--bookmark", str(last)], is_exact=True)
        client.driver.await_change()


@command()
@click.argument("name", metavar="SWEEP", shell_complete=complete_names)
@output("json", "yaml", "csv")
@click.option("--best", is_flag=True, help="Print the winner as a Job's spec.")
def results(name: str, output: str | None, best: bool) -> None:
    """Print a sweep's leaderboard."""
    from controller.protocol.values import text
    from controller.views import results as board

    client = fresh_client()
    sweep = client.selector.sweep_named(name)
    if best and output == "csv":
        raise CtlError("--best prints a spec, which has no CSV form")
    if best:
        return emit(board.best_job(sweep), output or "yaml")
    rows = client.results.leaderboard(sweep)
    remark("warning", *(f"sweep/{sweep.name} is stale: {why}" for why in client.explainer.stale([sweep]) if why))
    if output == "csv":
        return click.echo(board.to_csv(board.flat(rows), ("rank", "name", "phase", "value", "problem")), nl=False)
    if output:
        return emit({"items": [row.document() for row in rows]}, output)
    names, metric = board.param_names(rows), (sweep.spec.objective and sweep.spec.objective.metric) or "value"
    has_groups, has_code = any(row.trials for row in rows), any(row.code for row in rows)
    cells = [
        [
            row.rank,
            row.name,
            row.phase,
            None if row.value is None else f"{row.value:.6g}",
            *([row.spread and f"{row.spread:.3g}", f"{row.count} of {len(row.trials or ())}"] if has_groups else ()),
            *(text(row.params.get(each)) for each in names),
            *([row.code] if has_code else ()),
            row.problem,
        ]
        for row in rows
    ]
    header = ["RANK", "TRIAL", "PHASE", metric.upper(), *["SPREAD", "COUNT"] * has_groups, *map(str.upper, names)]
    return click.echo(tables.table([*header, *["CODE"] * has_code, ""], cells))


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
