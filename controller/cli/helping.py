"""init, doctor, explain, schema, completion and version."""

import json
import shlex
import textwrap

import click

from controller import __version__
from controller.cli.common import Duration, command, open_client, printable


@click.command()
@click.argument("folder", default=".", metavar="[DIR]", type=click.Path(file_okay=False))
def init(folder: str) -> None:
    """Make a workspace: a state folder, and a first spec."""
    from controller.admin.scaffold import initialise

    for path, made in initialise(folder).items():
        click.echo(f"{'created' if made else 'kept'} {path}")
    click.echo(f"\nNext: {'' if folder == '.' else f'cd {shlex.quote(folder)} && '}ctl apply specs/ --wait")


@command()
@click.option(
    "--probe",
    is_flag=True,
    help="Also run a tiny job, to see that nodes share the run folder and can start the runner.",
)
@click.option("--timeout", type=Duration(), default="5m", show_default=True, help="How long to wait for the probe.")
def doctor(probe: bool, timeout: float) -> int:
    """Check Slurm, the folders and the service. Exits 1 if there is a problem."""
    from controller.admin import doctor as checks

    def show(finding: checks.Finding) -> bool:
        colour = {checks.OK: "green", checks.WARNING: "yellow", checks.PROBLEM: "red"}[finding.level]
        click.echo(f"{click.style(f'{finding.level:<8}', fg=colour)} {finding.topic:<13} {printable(finding.message)}")
        if finding.remedy:
            click.echo(f"{'':<23}{finding.remedy}")
        return finding.level == checks.PROBLEM

    client = open_client(create=probe)
    problems = sum(map(show, client.doctor.examine(will_probe=probe)))
    return int(bool(problems) or (probe and sum(map(show, client.probe(timeout))) > 0))


@click.command()
@click.argument("field", default="job.spec")
def explain(field: str) -> None:
    """Describe a field, such as job.spec.checkpoint."""
    from controller.manifests import reference

    found = reference.find(field)
    click.echo(f"{click.style(found.path, bold=True)}\n{textwrap.fill(found.description, 100)}")
    for inner in reference.fields(found.block) if found.block else ():
        click.echo(f"\n  {click.style(inner.path, bold=True)}{' (required)' * inner.required}")
        click.echo(textwrap.fill(inner.description, 100, initial_indent="    ", subsequent_indent="    "))


@click.command()
def schema() -> None:
    """Print a JSON Schema of every kind, for editors."""
    from controller.manifests.reference import json_schema

    click.echo(json.dumps(json_schema(), indent=2))


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(shell: str) -> None:
    """Print a script that completes commands and Job names. For bash: eval "$(ctl completion bash)"."""
    from click.shell_completion import get_completion_class

    completer = get_completion_class(shell)
    assert completer
    click.echo(completer(click.get_current_context().find_root().command, {}, "ctl", "_CTL_COMPLETE").source())


@click.command()
def version() -> None:
    """Print ctl's version."""
    click.echo(f"ctl {__version__}")
