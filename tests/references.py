"""`make docs`: the two references that are made from the code."""

import dataclasses
import inspect
import re

import click

import controller
from controller.cli.main import ctl
from controller.manifests import reference
from controller.model.spec.job import Defaults
from controller.model.spec.objects import KINDS
from tests.support import REPOSITORY

NOTE = "<!-- Made from the code by `make docs`. -->"


def is_shown(parameter):
    is_common = parameter.name in ("state", "context", "help")
    return isinstance(parameter, click.Option) and not is_common and not parameter.hidden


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

Name a thing as `KIND NAME`, `KIND/NAME` or just `NAME`. Every command that uses the state folder takes `--state DIR`,
and `--context NAME` runs it [on a cluster, over ssh](laptop.md).
Errors go to standard error, and the exit code is 1, or 2 for a mistake on the command line."""
    return "\n\n".join([head, *commands()]) + "\n"


def field_rows(model, prefix=""):
    for field in reference.fields(model, prefix):
        yield f"| `{field.path}` | {'Required. ' * field.required}{field.description} |"
        if field.block and not issubclass(field.block, Defaults):
            is_map = model.fields()[field.path.removeprefix(prefix)].kind.keys is not None
            yield from field_rows(field.block, f"{field.path}.{'NAME.' * is_map}")


def fields_page():
    parts = [
        f"# Fields\n\n{NOTE}\n\nAn object has `apiVersion: "
        "ctl/v1`, a `kind`, `metadata` (`name`, and `labels` if you like) and a `spec`.\n"
        "These are the fields of `spec`. `ctl explain job.spec.checkpoint` shows the same in a terminal."
    ]
    for kind, model in KINDS.items():
        if kind == "Template":
            parts.append(f"## {kind}\n\n{model.__doc__} It takes any field of a Job.")
            continue
        rows = field_rows(reference.find(f"{kind}.spec").block)
        parts.append("\n".join([f"## {kind}", "", model.__doc__, "", "| Field | |", "|---|---|", *rows]))
    return "\n\n".join(parts) + "\n"


def python_page():
    """The page's own text stays. What follows its heading "Reference" is made here."""
    page = (REPOSITORY / "docs/python.md").read_text().partition("## Reference")[0]
    parts = [f"{page}## Reference\n\n{NOTE}", f"### Client\n\n{inspect.getdoc(controller.Client)}"]
    for name, method in vars(controller.Client).items():
        if not name.startswith("_"):
            signature = re.sub(r"\(self,? ?", "(", str(inspect.signature(method)))
            parts.append(f"`{name}{_plain(signature)}`  \n{inspect.getdoc(method)}")
    for kind in (getattr(controller, name) for name in controller.__all__):
        if dataclasses.is_dataclass(kind):
            fields = (
                f"`{each.name}: {_plain(inspect.formatannotation(each.type))}`" for each in dataclasses.fields(kind)
            )
            parts.append(f"### {kind.__name__}\n\n{kind.__doc__}\n\n{', '.join(fields)}")
    return "\n\n".join(parts) + "\n"


def _plain(annotation):
    return re.sub(r"\b(controller\.client\.objects|collections\.abc|typing)\.", "", annotation)


PAGES = {
    REPOSITORY / "docs/commands.md": cli_page,
    REPOSITORY / "docs/fields.md": fields_page,
    REPOSITORY / "docs/python.md": python_page,
}

if __name__ == "__main__":
    for path, make in PAGES.items():
        path.write_text(make())
