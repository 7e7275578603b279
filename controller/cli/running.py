"""serve, reconcile, gc, dashboard and service."""

import re
import time

import click

from controller.admin import installation
from controller.cli.common import Duration, command, complain, open_client, remark, state_option, workspace
from controller.cli.logging_setup import log_to_stderr
from controller.client.local import LocalClient
from controller.model.errors import CtlError
from controller.model.units import format_age

_log_format = click.option(
    "--log-format", type=click.Choice(["text", "json"]), default="text", show_default=True, help="Of the log."
)


@command()
@click.option(
    "--interval", type=Duration(), default="30s", show_default=True, help="How often to poll Slurm, and the git remote."
)
@click.option("--git", "url", metavar="URL", help="Follow this remote, and apply its specs.")
@click.option("--branch", help="With --git. Default: main.")
@click.option("--path", help="With --git: the folder of specs. Default: specs.")
@click.option("--allow-empty", is_flag=True, help="With --git: prune even when no Job or Sweep is left.")
@click.option("--listen", metavar="ADDRESS", help="Serve the dashboard, API and metrics at PORT or HOST:PORT.")
@_log_format
def serve(
    interval: float,
    url: str | None,
    branch: str | None,
    path: str | None,
    allow_empty: bool,
    listen: str | None,
    log_format: str,
) -> None:
    """Reconcile until TERM or Ctrl-C, which leave the jobs running."""
    from controller.admin import serving

    if (branch or path or allow_empty) and not url:
        raise click.UsageError("--branch, --path and --allow-empty need --git")
    if interval < 1:
        raise click.UsageError("--interval must be at least 1s")
    log_to_stderr(log_format)
    installation.enter_installed_environment(workspace())
    client = open_client(create=True)
    remote = serving.Remote(url, branch or "main", path or "specs", allow_empty) if url else None
    client.serve(interval, remote, started=lambda: _listen(client, listen) if listen else None)


@command()
@_log_format
def reconcile(log_format: str) -> int:
    """Make one pass, as from cron. Exits 1 if Slurm did not answer."""
    log_to_stderr(log_format)
    installation.enter_installed_environment(workspace())
    client = open_client(create=True)
    if held := client.driver.service():
        remark("note", f"{held} is at work, and has been asked to look now")
    client.driver.settle(client.revision)
    complain(*(warnings := client.driver.staleness()))
    return int(bool(warnings))


@command()
@click.option("--dry-run", is_flag=True, help="Only say what would go.")
def gc(dry_run: bool) -> None:
    """Collect now what `retain` lets go, and the code snapshots that no run needs."""
    paths = open_client().collect(dry_run=dry_run)
    click.echo(
        "\n".join(f"{'would remove' if dry_run else 'removed'} {path}" for path in paths) or "Nothing to collect."
    )


@command()
@click.option(
    "--listen",
    metavar="ADDRESS",
    default="127.0.0.1:8765",
    show_default=True,
    help="PORT or HOST:PORT. Port 0 takes a free one.",
)
def dashboard(listen: str) -> None:
    """Serve the dashboard, API and metrics until Ctrl-C. This never submits or cancels anything."""
    client = open_client(create=True)
    _listen(client, listen)
    while True:
        try:
            client.driver.refresh(fresh_for=30)
        except CtlError as error:
            remark("warning", error)
        time.sleep(2)


def _listen(client: LocalClient, address: str) -> None:
    from controller.web.server import start

    for line in start(client.workspace, address).directions():
        click.echo(line)


@click.group()
@state_option
def service() -> None:
    """Keep ctl running on a head node."""


@command(parent=service)
@click.option(
    "--cron", "table", flag_value="crontab", help="Make periodic passes from cron, where daemons are forbidden."
)
@click.option("--scrontab", "table", flag_value="scrontab", help="Make periodic passes as small Slurm jobs.")
@click.option("--every", type=Duration(), help="Between periodic passes. Default: 2m.")
@click.option("--print", "only_print", is_flag=True, help="Show it, and install nothing.")
@click.argument("arguments", nargs=-1, metavar="[-- OPTIONS FOR ctl serve]")
def install(table: str | None, every: float | None, only_print: bool, arguments: tuple[str, ...]) -> None:
    """Install and start a systemd user unit, or periodic passes."""
    minutes = (every or 120) / 60
    if (table and arguments) or (every and not table) or minutes not in installation.PERIODS:
        periods = ", ".join(f"{each}m" for each in installation.PERIODS)
        raise click.UsageError(
            f"--every takes {periods}, and goes with --cron or --scrontab; options for ctl serve go with neither"
        )
    serve.make_context("ctl serve", list(arguments))  # a mistake would otherwise show only in the journal
    here = workspace()
    if only_print:
        text = installation.Table(here, table).text(int(minutes)) if table else installation.Unit(here).text(arguments)
        return click.echo(re.sub(r"(\w://)[^/\s]*@", r"\1***@", text), nl=False)
    here.create()
    if table:
        installation.Table(here, table).install(int(minutes))
        return click.echo(
            f"{table} will run ctl reconcile every {minutes:g} minutes; the last pass logs to {here.path}/reconcile.log"
        )
    unit = installation.Unit(here)
    unit.install(arguments)
    click.echo(f"{unit.name} is installed and started; journalctl --user -u {unit.name} shows its log")
    return _warn_of_lingering()


@command(parent=service)
def uninstall() -> None:
    """Stop and remove the unit or the periodic passes. Jobs run on."""
    here = workspace()
    removed = [program for program in installation.TABLES if installation.Table(here, program).uninstall()]
    removed += [unit.name for unit in [installation.Unit(here)] if unit.uninstall()]
    click.echo(f"removed: {', '.join(removed)}" if removed else "Nothing was installed.")


@command(parent=service)
def status() -> int:
    """Say what is installed, and when the last pass was. Exits 1 if nothing keeps ctl going."""
    client = open_client()
    unit, held = installation.Unit(client.workspace), client.driver.service()
    tables = [
        program for program in installation.TABLES if installation.Table(client.workspace, program).is_installed()
    ]
    installed = [*tables, *([f"{unit.name} ({state})"] if (state := unit.state()) else [])]
    last = client.driver.last_pass.time
    click.echo(f"Installed:  {', '.join(installed) or 'nothing; see ctl service install'}")
    click.echo(f"Serving:    {held or 'no'}")
    click.echo(f"Last pass:  {f'{format_age(client.workspace.now() - last)} ago' if last else 'never'}")
    if installation.Table(client.workspace, "scrontab").is_disabled():
        remark(
            "warning", "the scrontab entry is disabled, as scancel leaves it; ctl service install --scrontab mends it"
        )
    if state:
        _warn_of_lingering()
    return 0 if held or tables else 1


def _warn_of_lingering() -> None:
    if installation.lingering_is_off():
        remark(
            "warning",
            "lingering is off, so the service ends when you log out; run loginctl enable-linger, or use --cron",
        )
