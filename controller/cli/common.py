"""Options and ways of speaking that commands share."""

import json
import re
import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import click

if TYPE_CHECKING:
    from controller.client.local import LocalClient
    from controller.store.workspace import Workspace

F = TypeVar("F", bound=Callable[..., Any])

_CONTROL = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


class Duration(click.ParamType):  # type: ignore[type-arg,unused-ignore]
    """On a command line, a bare number is seconds."""

    name = "duration"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        from controller.model.units import parse_duration

        try:
            return parse_duration(f"{value}s" if re.fullmatch(r"[\d.]+", str(value)) else value)
        except ValueError as error:
            self.fail(str(error), param, ctx)


class Bookmarks:
    """Tells a laptop how to take a command up again, should its connection drop."""

    is_wanted = False

    def leave(self, argv: Sequence[str], *, is_exact: bool = False) -> None:
        """Send the arguments that would take this command up again.

        `is_exact` says that the command would go on from just this point in the output.
        """
        if self.is_wanted:
            from controller.remote.commands import BOOKMARK

            sys.stdout.flush()
            sys.stdout.buffer.write(BOOKMARK + json.dumps([argv, is_exact]).encode() + b"\n")
            sys.stdout.buffer.flush()


bookmarks = Bookmarks()


def state_option(command: F) -> F:
    def keep(ctx: click.Context, option: click.Parameter, value: str | None) -> None:
        if value:
            ctx.meta[str(option.name)] = value

    words = "The state folder. Default: $CTL_STATE, else the nearest state/ upwards, else ~/.local/state/ctl."
    state = click.option("--state", metavar="DIR", expose_value=False, callback=keep, help=words)
    # cli/main.py acts on this one before click sees it. It is here for the help and for completion.
    context = click.option(
        "--context",
        metavar="NAME",
        expose_value=False,
        callback=keep,
        shell_complete=complete_contexts,
        help="Run it on this cluster, over ssh. Default: $CTL_CONTEXT, else the one in use. `local` is this machine.",
    )
    return state(context(command))


class EndsAtDashes(click.Command):
    """A command that keeps what follows `--` apart, in `ctx.meta`. click would join it to the other arguments."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        end = args.index("--") if "--" in args else len(args)
        ctx.meta["arguments"] = args[end + 1 :]
        try:
            return super().parse_args(ctx, args[:end])
        except click.UsageError as error:
            if end == len(args) and (isinstance(error, click.NoSuchOption) or "extra argument" in error.message):
                raise click.UsageError(f"{error.format_message()} A program's own words go after --.", ctx) from None
            raise


def fresh_client() -> "LocalClient":
    """Return a client whose status is up to date, and warn if it cannot be."""
    client = open_client()
    client.driver.refresh()
    remark("warning", *client.driver.staleness())
    return client


def command(
    name: str | None = None, parent: click.Group | None = None
) -> Callable[[Callable[..., Any]], click.Command]:
    return lambda function: (parent.command if parent else click.command)(name)(state_option(function))


def subjects(function: F) -> F:
    selector = click.option("-l", "--selector", default="", metavar="LABELS", help="Such as sweep=lr, or a=b,c!=d.")
    return click.argument("words", nargs=-1, metavar="[KIND] [NAME]...", shell_complete=complete_names)(
        selector(function)
    )


def output(*formats: str) -> Callable[[F], F]:
    return click.option("-o", "--output", type=click.Choice(formats), help="The format.")


def workspace() -> "Workspace":
    from controller.store.workspace import Workspace

    return Workspace.find(click.get_current_context().meta.get("state"))


def open_client(*, create: bool = False) -> "LocalClient":
    from controller.client.local import LocalClient

    return LocalClient(workspace(), create=create)


def complete_contexts(_: click.Context, __: click.Parameter, start: str) -> list[str]:
    from controller.remote import contexts

    return [name for name in (*contexts.load().known, contexts.LOCAL) if name.startswith(start)]


def complete_names(ctx: click.Context, _: click.Parameter, start: str) -> list[str]:
    kind, slash, prefix = start.rpartition("/")
    return [kind + slash + name for name in _completions(ctx, "names", prefix)]


def complete_params(ctx: click.Context, _: click.Parameter, start: str) -> list[str]:
    names = _completions(ctx, "param_names", ctx.params.get("base") or "")
    return [f"{name}=" for name in names if name.startswith(start)]


def _completions(ctx: click.Context, method: str, word: str) -> list[str]:
    from controller.client.calls import call
    from controller.model.errors import CtlError
    from controller.remote import commands, contexts
    from controller.store.workspace import Workspace

    try:
        if context := None if "state" in ctx.meta else contexts.chosen(ctx.meta.get("context")):
            return list(commands.call(context, method, {"word": word})) if commands.is_open(context) else []
        return list(call(Workspace.find(ctx.meta.get("state")), method, {"word": word}))
    except (CtlError, OSError):
        return []


def printable(words: object) -> str:
    """Return text without the control characters by which a line from a log could command the terminal."""
    return _CONTROL.sub("", str(words))


def complain(*lines: str) -> None:
    for line in lines:
        click.echo(f"{click.style('error:', fg='red', bold=True)} {printable(line)}", err=True)


def remark(kind: str, *lines: object) -> None:
    for line in lines:
        click.echo(
            f"{click.style(f'{kind}:', fg='yellow' if kind == 'warning' else 'cyan')} {printable(line)}", err=True
        )


def emit(data: Any, form: str) -> None:
    from controller.manifests.writer import to_json, to_yaml

    click.echo(to_json(data) if form == "json" else to_yaml(data).rstrip("\n"))
