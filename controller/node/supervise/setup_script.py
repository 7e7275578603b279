"""`setup`: a bash script whose effects on the environment carry over to the program."""

import os
import shlex
import signal
from typing import NamedTuple

from ...protocol.codec import Doc, decode, encode
from ...protocol.limits import Limits
from ...protocol.order import Launch
from ..launch.agent_group import own_command
from ..launch.channel import Channel


class SetupResult(NamedTuple):
    env: dict[str, str]
    cwd: str
    limits: Limits = Limits()


def as_launch(launch: Launch, descriptor: int) -> Launch:
    """The script as a program of its own, outside any container, that ends by reporting on `descriptor`."""
    script = f"{launch.setup}\nexec {shlex.join(own_command('report-setup', str(descriptor)))}"
    return Launch(launch.project, launch.user, launch.work, command=script, secrets=launch.secrets)


def main(descriptor: str) -> int:
    """Then stay, so that what the script started in the background lives as long as the attempt."""
    with open("/proc/self/environ", "rb") as file:  # Python has already changed its own copy
        pairs = [os.fsdecode(pair).partition("=") for pair in file.read().split(b"\0") if pair]
    env = {name: value for name, _, value in pairs if name not in ("_", "SHLVL", "PWD", "OLDPWD")}
    Channel(-1, int(descriptor)).send(encode(SetupResult(env, os.getcwd(), Limits.of_this_process())))
    while True:
        signal.pause()


def effects(reported: Doc) -> SetupResult:
    """Of the limits, only those that the script changed: another node's own may differ from ours for a reason."""
    found = decode(SetupResult, reported)
    return found._replace(limits=found.limits.changed_from(Limits.of_this_process()))
