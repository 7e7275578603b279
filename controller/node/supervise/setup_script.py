"""`setup` and `teardown`: bash scripts around the program. What `setup` does to the environment carries over."""

import os
import shlex
import signal
from typing import NamedTuple

from ...protocol import procfs, shell
from ...protocol.codec import Doc, decode, encode
from ...protocol.limits import Limits
from ...protocol.order import Launch
from ..launch.agent_group import own_command
from ..launch.channel import Channel
from ..launch.command import TASK_MARK
from ..launch.processes import DETACH


class SetupResult(NamedTuple):
    env: dict[str, str]
    cwd: str
    limits: Limits = Limits()


def as_launch(launch: Launch, script: str, descriptor: int = -1) -> Launch:
    """Return a script as a program of its own, outside any container.

    With a `descriptor`, it ends by reporting there.
    """
    report = f"\nexec {shlex.join(own_command('report-setup', str(descriptor)))}" if descriptor >= 0 else ""
    command = [*shell.BASH, script + report, "setup" if report else "teardown"]
    unmarked = {TASK_MARK: None}  # or the agents would inherit it, and pass for the program
    return Launch(launch.project, launch.user, launch.work, command=command, env=unmarked, secrets=launch.secrets)


def main(descriptor: str) -> int:
    """Report the environment, and then stay, so that what the script started in the background lives on."""
    given = procfs.environment(os.getpid())  # Python has already changed its own copy
    env = {name: value for name, value in given.items() if name not in ("_", "SHLVL", "PWD", "OLDPWD")}
    Channel(-1, int(descriptor)).send(encode(SetupResult(env, os.getcwd(), Limits.of_this_process())))
    while True:
        signal.pause()


def result(reported: Doc, before: SetupResult) -> SetupResult:
    """Return what the script left. Of its limits only those that differ from ours count: other nodes have their own."""
    found = decode(SetupResult, reported)
    env = {**found.env, **({DETACH: "1"} if DETACH in before.env else {})}
    return SetupResult(env, found.cwd, found.limits.changed_from(Limits.of_this_process()).over(before.limits))
