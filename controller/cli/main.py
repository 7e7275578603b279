"""The entry point: finds the command, and turns every failure into a line that says what to do."""

import gc
import importlib
import logging
import os
import sys

import click

from controller import __version__
from controller.cli.common import state_option
from controller.model.errors import CtlError, describe_os_error
from controller.remote import contexts

# Nearly all that ctl allocates is tuples with no cycles, so it looks for cycles less often than Python would.
GC_THRESHOLD = 200_000

# By module, in the order of the help.
_COMMANDS = {
    "specs": ("apply", "diff", "validate", "render", "import"),
    "quick": ("run", "submitit"),
    "looking": ("get", "describe", "events", "results"),
    "logs": ("logs",),
    "following": ("wait",),
    "metrics": ("metrics",),
    "inside": ("top", "stacks", "exec", "cp"),
    "history": ("history", "compare", "export"),
    "steering": ("suspend", "resume", "retry", "rerun", "requeue", "delete"),
    "contexts": ("context",),
    "running": ("serve", "reconcile", "gc", "dashboard", "service"),
    "git": ("git",),
    "helping": ("init", "doctor", "explain", "schema", "completion", "version"),
}
# What people type who know other tools.
_ELSEWHERE = {
    **dict.fromkeys(("cancel", "stop", "kill"), "suspend or delete"),
    **dict.fromkeys(("status", "list", "ls", "queue"), "get"),
    **dict.fromkeys(("submit", "create"), "apply"),
}
_ALWAYS_HERE = ("context", "import", "init", "explain", "schema", "completion")


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [name for names in _COMMANDS.values() for name in names]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        for module, names in _COMMANDS.items():
            if cmd_name in names:
                found = vars(importlib.import_module(f"controller.cli.{module}")).values()
                return next(each for each in found if isinstance(each, click.Command) and each.name == cmd_name)
        if ctx.resilient_parsing:
            return None
        from controller.model.errors import suggestion

        known = [_ELSEWHERE[cmd_name]] if cmd_name in _ELSEWHERE else self.list_commands(ctx)
        raise click.UsageError(
            f'there is no command "{cmd_name}"{suggestion(_ELSEWHERE.get(cmd_name, cmd_name), known)}', ctx
        )


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, message="ctl %(version)s")
@state_option
def ctl() -> None:
    """Say in YAML what should run on Slurm, and ctl sees it through."""


def main() -> None:
    gc.set_threshold(GC_THRESHOLD)
    if logging.lastResort:  # which prints the warnings of a command that keeps no log
        logging.lastResort.setFormatter(logging.Formatter("warning: %(message)s"))
    try:
        code = _dispatch(sys.argv[1:])
        sys.stdout.flush()
    except click.exceptions.NoArgsIsHelpError as error:
        code = _fail(2, help=error.format_message())
    except click.UsageError as error:
        code = _fail(2, error.format_message(), help=f"see {error.ctx.command_path if error.ctx else 'ctl'} --help")
    except CtlError as error:
        code = _fail(1, *error.lines)
    except (click.Abort, KeyboardInterrupt):
        code = 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        code = 141
    except OSError as error:
        code = _fail(1, describe_os_error(error))
    except Exception as error:
        if os.environ.get("CTL_DEBUG"):
            raise
        code = _fail(70, f"a fault in ctl itself: {error!r}; jobs run on. CTL_DEBUG=1 shows where")
    gc.freeze()  # or Python would look through them all once more on its way out
    sys.exit(code or 0)


def _dispatch(argv: list[str]) -> int | None:
    if argv[:1] == ["remote-end"]:
        from controller.cli.remote_end import prepare

        if not (argv := prepare(argv[1:])):
            return 0
    else:
        name, rest = _take_context(argv)
        own = rest[: rest.index("--")] if "--" in rest else rest
        has_state = any(word.partition("=")[0] == "--state" for word in own)
        is_here = not rest or rest[0] in _ALWAYS_HERE or {"-h", "--help", "--version", "--all-contexts"} & {*own}
        if not is_here and (name or not has_state) and (context := contexts.chosen(name)):
            from controller.remote import commands

            if has_state:
                raise click.UsageError("--state cannot go with a context, which has its own state folder")
            return commands.run(context, rest)
    code: int | None = ctl.main(argv, prog_name="ctl", standalone_mode=False)
    return code


def _take_context(argv: list[str]) -> tuple[str, list[str]]:
    """Return the value of --context, and the other arguments."""
    for at, word in enumerate(argv[: argv.index("--")] if "--" in argv else argv):
        if word.startswith("--context="):
            return word.partition("=")[2], argv[:at] + argv[at + 1 :]
        if word == "--context" and argv[at + 1 :]:
            return argv[at + 1], argv[:at] + argv[at + 2 :]
    return "", argv


def _fail(code: int, *lines: str, help: str = "") -> int:
    from controller.cli.common import complain

    complain(*lines)
    if help:
        click.echo(help, err=True)
    return code
