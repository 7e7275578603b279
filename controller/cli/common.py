"""Options and ways of speaking that commands share."""

import re
from collections.abc import Callable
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


def state_option(command: F) -> F:
    def keep(ctx: click.Context, _: click.Parameter, value: str | None) -> None:
        if value:
            ctx.meta["state"] = value

    words = "The state folder. Default: $CTL_STATE, else the nearest state/ upwards, else ~/.local/state/ctl."
    return click.option("--state", metavar="DIR", expose_value=False, callback=keep, help=words)(command)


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


def complete_names(ctx: click.Context, _: click.Parameter, start: str) -> list[str]:
    from controller.client.local import LocalClient
    from controller.model.errors import CtlError
    from controller.store.workspace import Workspace

    kind, slash, prefix = start.rpartition("/")
    try:
        client = LocalClient(Workspace.find(ctx.meta.get("state")))
        names = client.selector.completions(prefix)
    except (CtlError, OSError):
        return []
    return [kind + slash + name for name in names]


def printable(words: object) -> str:
    """A line from a log stays text, and cannot command the terminal."""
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
