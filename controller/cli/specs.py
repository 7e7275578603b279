"""apply, diff, validate, render and import."""

import difflib
import shlex
from collections.abc import Iterator
from typing import BinaryIO

import click

from controller.apply.options import Change, Options
from controller.cli.common import (
    EndsAtDashes,
    F,
    command,
    complain,
    emit,
    open_client,
    output,
    printable,
    remark,
    state_option,
)
from controller.cli.following import timeout_option, watch
from controller.cli.reporting import announce, follow_up
from controller.client.local import LocalClient
from controller.manifests import reader
from controller.manifests.writer import to_yaml
from controller.model.errors import CtlError, Refused
from controller.protocol.codec import Doc
from controller.sources.folder import SpecFile
from controller.views import documents


def _paths(function: F) -> F:
    more = click.option(
        "-f", "--filename", "files", multiple=True, type=click.Path(), help="The same as PATH; - is standard input."
    )
    return click.argument("paths", nargs=-1, metavar="PATH...", type=click.Path(allow_dash=True))(more(function))


def _choices(function: F) -> F:
    for name, words in (
        ("--allow-empty", "Let --prune go ahead although no Job or Sweep is left."),
        ("--prune", "Delete what was last applied from under PATH and is no longer there. Files stay."),
        ("--keep-run", "Where what runs has changed, keep the folder and checkpoints, and go on with the new spec."),
        ("--restart", "Where what runs has changed, stop a run that is under way, and start anew."),
    ):
        function = click.option(name, is_flag=True, help=words)(function)
    return function


@command()
@_paths
@_choices
@click.option("--dry-run", is_flag=True, help="Check everything, and store nothing.")
@click.option(
    "--wait", is_flag=True, help="Follow the work to its end, and exit as `ctl wait` does. Ctrl-C leaves it running."
)
@timeout_option
def apply(
    paths: tuple[str, ...], files: tuple[str, ...], dry_run: bool, wait: bool, timeout: float | None, **flags: bool
) -> int:
    """Make what runs match the specs in these files and folders.

    All are valid, or nothing is stored. With no service, this submits by itself.
    """
    if (timeout is not None and not wait) or (wait and dry_run):
        raise click.UsageError("--timeout needs --wait, and --wait cannot go with --dry-run")
    options = _options(paths + files, **flags)._replace(dry_run=dry_run)
    client = open_client(create=not dry_run)
    found = _gather(client, paths + files)
    applied = client.applier.apply(found, options)
    if applied.undecided:
        raise Refused(applied.undecided)
    announce(applied, " (dry run)" if dry_run else "")
    if dry_run:
        return 0
    code = follow_up(client, applied.work(changed_only=True), applied.revision, will_wait=wait)
    if code or not wait:
        return code
    awaited = [name for name, work in client.progress.reload(applied.work()).items() if work and not work.suspended]
    return watch(client, awaited, timeout, applied.last_event)


@command()
@_paths
@_choices
def diff(paths: tuple[str, ...], files: tuple[str, ...], **flags: bool) -> int:
    """Show what `ctl apply` would change, and what that would do to each run.

    Exits 0 if nothing differs, 1 if something does, and 2 on an error.
    """
    try:
        client = open_client()
        applied = client.applier.apply(
            _gather(client, paths + files), _options(paths + files, **flags)._replace(dry_run=True, is_preview=True)
        )
    except CtlError as error:
        complain(*error.lines)
        return 2
    changed = [change for change in applied.changes if change.verb != "unchanged"]
    for change in changed:
        click.secho(
            f"{change.kind}/{change.name} would be {change.verb}" + (f": {change.effect}" if change.effect else ""),
            bold=True,
        )
        for line in _differences(change):
            click.secho(f"  {printable(line)}", fg={"+": "green", "-": "red"}.get(line[0]))
    remark("note", *applied.notes)
    return int(bool(changed))


@command()
@_paths
def validate(paths: tuple[str, ...], files: tuple[str, ...]) -> None:
    """Check specs. What only this machine lacks, such as a folder or sbatch, is a warning."""
    client = open_client()
    catalog = client.applier.validate(_gather(client, paths + files))
    click.echo("\n".join(f"{entry.manifest.kind.lower()}/{entry.name} is valid" for entry in catalog.entries))
    remark("warning", *catalog.machine_problems)


@command()
@_paths
@output("json", "yaml")
def render(paths: tuple[str, ...], files: tuple[str, ...], output: str | None) -> None:
    """Print the sbatch and srun arguments, and rank 0's command and environment. It needs no Slurm."""
    client = open_client()
    items = client.applier.render(_gather(client, paths + files))
    if output:
        emit({"items": items}, output)
    else:
        click.echo("\n\n".join("\n".join(_rendered_lines(item)) for item in items))


@click.command("import", cls=EndsAtDashes)
@state_option
@click.argument("scripts", nargs=-1, required=True, metavar="SCRIPT... [-- ARGUMENTS]", type=click.File("rb"))
@click.pass_context
def import_(ctx: click.Context, scripts: tuple[BinaryIO, ...]) -> None:
    """Print specs that do what sbatch scripts do, and say what could not be carried over.

    A job array becomes a Sweep. The script gets the ARGUMENTS as $1, $2 and so on.
    """
    from controller.manifests.sbatch_import import import_script

    texts = {each.name: reader.text_of(each.name, each.read(reader.MOST_BYTES + 1)) for each in scripts}
    imported = {name: import_script(name, text, ctx.meta["arguments"]) for name, text in texts.items()}
    click.echo("---\n".join(to_yaml(each.document) for each in imported.values()), nl=False)
    for name, each in imported.items():
        remark("note", *(f"{name}: {note}" if len(scripts) > 1 else note for note in each.notes))


def _gather(client: LocalClient, paths: tuple[str, ...]) -> list[SpecFile]:
    if not paths:
        raise click.UsageError("name a file or a folder of specs, such as specs/")
    return client.applier.gather(paths)


def _options(paths: tuple[str, ...], **flags: bool) -> Options:
    try:
        return Options.of(paths, **flags)
    except ValueError as error:
        raise click.UsageError(str(error)) from None


def _differences(change: Change) -> list[str]:
    before, after = (
        to_yaml(documents.without_secrets(each)).splitlines() if each else [] for each in (change.before, change.after)
    )
    return [
        line for line in list(difflib.unified_diff(before, after, lineterm="", n=2))[2:] if not line.startswith("@@")
    ]


def _rendered_lines(item: Doc) -> Iterator[str]:
    yield f"# job/{item['name']}, on {item['backend']}, in {item['runDir']}"
    yield from (f"#   {field} is from Profile {profile}" for field, profile in item["fromProfiles"].items())
    yield from (f"#   {field} is from {giver}" for field, giver in item["fromTemplates"].items())
    for program in ("sbatch", "srun"):
        if item[program]:
            yield " \\\n    ".join([program, *map(shlex.quote, item[program])])
    yield from (f"export {name}={shlex.quote(value)}" for name, value in item["env"].items() if value is not None)
    yield from (f"unset {name}" for name, value in item["env"].items() if value is None)
    for name, content in item["files"].items():
        yield from (f"# {name}:", *(f"#   {line}" for line in content.splitlines()))
    yield f"cd {shlex.quote(item['workingDir'])}"
    yield from filter(None, (item["setup"], shlex.join(item["command"])))
    if item["script"]:
        yield from ("# where the script is:", *(f"#   {line}" for line in item["script"].splitlines()))
