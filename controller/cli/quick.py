"""run and submitit: making Jobs with no spec file."""

import asyncio

import click

from controller.apply.options import Options
from controller.apply.quick_run import QuickRun
from controller.cli.common import (
    EndsAtDashes,
    F,
    complete_names,
    complete_params,
    emit,
    open_client,
    output,
    remark,
    state_option,
)
from controller.cli.following import timeout_option, watch
from controller.cli.logs import follow_to_the_end
from controller.cli.reporting import announce, follow_up

_SHORT_FORMS = {
    "nodes": "resources.nodes",
    "gpus": "resources.gpusPerNode",
    "gpus-per-node": "resources.gpusPerNode",
    "cpus-per-task": "resources.cpusPerTask",
    "mem": "resources.memory",
    "time": "resources.time",
    "partition": "slurm.partition",
}
_set = click.option(
    "--set",
    "settings",
    multiple=True,
    metavar="PATH=VALUE",
    shell_complete=complete_params,
    help="Set any field, such as params.lr=1e-4.",
)


def _short_forms(function: F) -> F:
    for name, path in reversed(_SHORT_FORMS.items()):
        words = f"Sets {path}{', for one node' * (name == 'gpus')}."
        function = click.option(f"--{name}", metavar="VALUE", help=words)(function)
    return function


@click.command(cls=EndsAtDashes)
@state_option
@click.argument("name", default="", metavar="[NAME] [-- COMMAND]", shell_complete=complete_names)
@_short_forms
@_set
@click.option(
    "--grid", multiple=True, metavar="NAME=VALUES", help="Make a Sweep over these, such as lr=1e-4,3e-4 or seed=0..2."
)
@click.option(
    "--from", "base", default="", shell_complete=complete_names, help="Start from this Job, Sweep, Template or file."
)
@click.option("--at", default="", metavar="CHECKPOINT", help="With --from: branch from this checkpoint of that Job.")
@click.option("--in-place", is_flag=True, help="Run the files as they are at the time, and take no snapshot.")
@click.option("--restart", is_flag=True, help="If NAME is under way, stop it and start anew.")
@click.option(
    "--keep-run", is_flag=True, help="Keep NAME's folder and checkpoints, and go on with the new spec and code."
)
@click.option("--wait", is_flag=True, help="Follow it to its end, and exit as `ctl wait` does.")
@click.option("-f", "--follow", is_flag=True, help="The same, printing its output.")
@timeout_option
@click.option("--dry-run", is_flag=True, help="Check it, and store nothing. With -o, print a spec to keep.")
@output("yaml", "json")
def run(
    name: str,
    settings: tuple[str, ...],
    grid: tuple[str, ...],
    base: str,
    at: str,
    in_place: bool,
    restart: bool,
    keep_run: bool,
    wait: bool,
    follow: bool,
    timeout: float | None,
    dry_run: bool,
    output: str | None,
    **short: str | None,
) -> int:
    """Run a command as a Job, or with --grid as a Sweep. In a git tree, it runs a snapshot.

    `{NAME}` in the command stands for a param. With no command, it runs the Job of that name again.
    """
    if (
        (restart and keep_run)
        or (dry_run and (wait or follow))
        or (output and not dry_run)
        or (timeout and not (wait or follow))
    ):
        raise click.UsageError(
            "--restart excludes --keep-run; -o needs --dry-run; --timeout needs --wait or --follow, which exclude "
            "--dry-run"
        )
    given = {flag: value for flag in _SHORT_FORMS if (value := short[flag.replace("-", "_")]) is not None}
    changes = [each for flag, value in given.items() for each in _as_settings(flag, value)]
    asked = QuickRun(
        name,
        click.get_current_context().meta["arguments"],
        [*changes, *settings],
        grid,
        base,
        at,
        in_place,
        keep_run,
        "gpus" in given,
    )
    options, client = Options.of(restart=restart, keep_run=keep_run, dry_run=dry_run), open_client(create=not dry_run)
    if dry_run:
        document, file = client.quick_runner.spec_file(asked)
        if output:
            client.applier.validate([file])
            emit(document, output)
        else:
            announce(client.applier.apply([file], options), " (dry run)")
        return 0
    applied = client.quick_runner.run(asked, options)
    announce(applied)
    work = applied.work()[:1]
    if (code := follow_up(client, work, applied.revision, will_wait=wait or follow)) or not (wait or follow):
        return code
    if follow and work[0].startswith("job/"):
        return follow_to_the_end(client, work[0], timeout)
    return watch(client, work, timeout, applied.last_event)


def _as_settings(flag: str, value: str) -> list[str]:
    """Return the fields for one of sbatch's options, spelled as sbatch takes it."""
    if flag.startswith("gpus") and ":" in value:
        kind, _, count = value.rpartition(":")
        return [f"resources.gpuType={kind}", f"resources.gpusPerNode={count}"]
    if flag == "nodes" and "-" in value:
        return ["resources.nodes={{min: {}, max: {}}}".format(*value.split("-", 1))]
    if flag == "mem" and value.isdecimal():
        value = f"{value}M" if int(value) else "all"
    return [f"{_SHORT_FORMS[flag]}={value}"]


@click.command(context_settings={"allow_interspersed_args": False})
@state_option
@click.option(
    "--name", default="", help="Name its Jobs, so that the same command attaches to them instead of making more."
)
@_set
@click.option(
    "--resume",
    default="",
    metavar="FIELD=GLOB",
    help=(
        "Give this attribute the newest checkpoint in the job's folder at each start, as in args.resume=checkpoint.pth."
    ),
)
@click.argument("command", nargs=-1, required=True, metavar="-- COMMAND")
def submitit(name: str, settings: tuple[str, ...], resume: str, command: tuple[str, ...]) -> int:
    """Run a submitit or Hydra script unchanged, and make Jobs and Sweeps of what it submits.

    --set outranks the script's parameters. Exits as the script does; its Jobs go on.
    """
    from controller.client.submitit_server import Requests, run_script

    client = open_client(create=True)
    requests = Requests(client.workspace, name, settings, resume)
    code = asyncio.run(run_script(client, requests, command))
    if not requests.references:
        if not code:
            remark("note", "the script gave nothing to submitit's Slurm executor")
        return code
    follow_up(client, requests.references, client.revision)
    return code
