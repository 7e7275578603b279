"""`ctl git init`, and the hooks that it installs."""

import os
import shlex
import sys

import click

from controller.apply import gitops
from controller.apply.options import Options
from controller.cli.common import command, open_client, remark, state_option, workspace
from controller.cli.reporting import announce, follow_up
from controller.model.errors import CtlError, Refused
from controller.model.source import Source
from controller.model.user import user_name
from controller.plan.edits import KEEP_RUN, RESTART

_PUSH_OPTIONS = ("restart", "keep-run", "allow-empty")


@click.group()
@state_option
def git() -> None:
    """Run by `git push`."""


@command(parent=git)
@click.argument("directory", metavar="DIR", type=click.Path())
@click.option("--branch", default="main", show_default=True, help="The branch to apply. Others are stored and ignored.")
@click.option("--path", default="specs", show_default=True, help="The folder of specs in the repository.")
def init(directory: str, branch: str, path: str) -> None:
    """Make a bare repository that applies what is pushed to it.

    Its Jobs get the environment of this command; run it again to save a new one.
    """
    source = open_client(create=True).git.init_repository(directory, branch, path)
    click.echo(f"A push of {branch} to {source.address} now applies {source.path}/. In your clone, run:\n")
    click.echo(f"  git remote add cluster {shlex.quote(f'{user_name()}@{os.uname().nodename}:{source.address}')}")
    click.echo(f"  git push cluster {shlex.quote(branch)}\n")
    click.echo(f"On this machine, the remote is just {shlex.quote(source.address)}.")
    remark("note", "whoever can push there can run code as you")


@git.command(hidden=True)
@click.argument("stage", type=click.Choice(["pre-receive", "post-receive"]))
@click.argument("directory")
@click.argument("branch")
@click.argument("path")
def hook(stage: str, directory: str, branch: str, path: str) -> int:
    """Act as a git hook. The first stage can refuse a push, but only the second knows that git has taken it."""
    pushed = {ref: new for _, new, ref in map(str.split, sys.stdin) if new.strip("0")}
    commit = pushed.get(f"refs/heads/{branch}")
    if commit is None:
        if stage == "post-receive" and any(ref.startswith("refs/heads/") for ref in pushed):
            remark("note", f"stored, but nothing was applied: ctl follows only the branch {branch}")
        return 0
    options, source = _push_options(), Source(directory, directory, branch, path)
    gitops.enter_saved_environment(workspace(), directory)
    client = open_client(create=True)
    if stage == "pre-receive":
        if undecided := client.git.apply_commit(source, commit, options._replace(dry_run=True)).undecided:
            raise Refused(undecided)
        return 0
    applied = client.git.apply_branch(source, options)
    announce(applied)
    if not applied.changes:
        remark("note", f"there are no specs under {path}/")
    return follow_up(client, applied.work(changed_only=True), applied.revision)


def _push_options() -> Options:
    given = {os.environ[f"GIT_PUSH_OPTION_{at}"] for at in range(int(os.environ.get("GIT_PUSH_OPTION_COUNT", 0)))}
    if not given <= set(_PUSH_OPTIONS) or {"restart", "keep-run"} <= given:
        raise CtlError(
            f"cannot follow -o {' -o '.join(sorted(given))}; ctl knows allow-empty, and one of restart and keep-run"
        )
    choice = RESTART if "restart" in given else KEEP_RUN if "keep-run" in given else ""
    return Options(choice, allow_empty="allow-empty" in given, flag="git push -o ")
