"""`make docs`: the two references that are made from the code."""

import inspect

import click

from controller.cli.main import ctl
from controller.manifests import reference
from controller.model.spec.job import Defaults
from controller.model.spec.objects import KINDS
from tests.support import REPOSITORY

NOTE = "<!-- Made from the code by `make docs`. -->"


def is_shown(param):
    return isinstance(param, click.Option) and param.name != "state"


def commands(group=ctl, context=None):
    context = context or click.Context(ctl, info_name="ctl")
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        inner = click.Context(command, context, name)
        if isinstance(command, click.Group):
            yield from commands(command, inner)
        elif not command.hidden:
            usage = " ".join([inner.command_path, *command.collect_usage_pieces(inner)[1:]])
            options = [each.get_help_record(inner) for each in command.params if is_shown(each)]
            rows = [
                "| `{}` | {} |".format(*(" ".join(cell.replace("|", "\\|").split()) for cell in option))
                for option in options
            ]
            table = ["", "| Option | |", "|---|---|", *rows] if rows else []
            yield "\n".join([f"## {inner.command_path}", "", f"`{usage}`", "", inspect.cleandoc(command.help), *table])


def cli_page():
    head = f"""# Commands

{NOTE}

Name a thing as `KIND NAME`, `KIND/NAME` or just `NAME`. Every command that uses the state folder takes `--state DIR`.
Errors go to standard error, and the exit code is 1, or 2 for a mistake on the command line."""
    return "\n\n".join([head, *commands()]) + "\n"


def field_rows(model, prefix=""):
    for field in reference.fields(model, prefix):
        yield f"| `{field.path}` | {'Required. ' * field.required}{field.description} |"
        if field.block and not issubclass(field.block, Defaults):
            yield from field_rows(field.block, f"{field.path}.")


def fields_page():
    parts = [
        f"# Fields\n\n{NOTE}\n\nAn object has `apiVersion: "
        "ctl/v1`, a `kind`, `metadata` (`name`, and `labels` if you like) and a `spec`.\n"
        "These are the fields of `spec`. `ctl explain job.spec.checkpoint` shows the same in a terminal."
    ]
    for kind, model in KINDS.items():
        rows = field_rows(reference.find(f"{kind}.spec").block)
        parts.append("\n".join([f"## {kind}", "", model.__doc__, "", "| Field | |", "|---|---|", *rows]))
    return "\n\n".join(parts) + "\n"


PAGES = {REPOSITORY / "docs/commands.md": cli_page, REPOSITORY / "docs/fields.md": fields_page}

if __name__ == "__main__":
    for path, make in PAGES.items():
        path.write_text(make())
