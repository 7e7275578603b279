"""`setup`: a bash script whose effects on the environment carry over to the program."""

import contextlib
import os
import resource
import shlex
import signal
from typing import NamedTuple

from .channel import Channel
from .codec import Doc
from .crew import own_command
from .order import Launch

_LIMITS = sorted({value for name, value in vars(resource).items() if name.startswith("RLIMIT_")})


class Effects(NamedTuple):
    env: dict[str, str]
    cwd: str


def as_launch(launch: Launch, descriptor: int) -> Launch:
    """The script as a program of its own, outside any container, that ends by reporting on `descriptor`."""
    script = f"{launch.setup}\nexec {shlex.join(own_command('report-setup', str(descriptor)))}"
    return Launch(launch.project, launch.user, launch.work, command=script, secrets=launch.secrets)


def report(descriptor: int) -> int:
    """Then stay, so that what the script started in the background lives as long as the attempt."""
    with open("/proc/self/environ", "rb") as file:  # Python has already changed its own copy
        pairs = [os.fsdecode(pair).partition("=") for pair in file.read().split(b"\0") if pair]
    env = {name: value for name, _, value in pairs if name not in ("_", "SHLVL", "PWD", "OLDPWD")}
    limits = [(limit, resource.getrlimit(limit)) for limit in _LIMITS]
    Channel(-1, descriptor).send({"env": env, "cwd": os.getcwd(), "umask": os.umask(0), "limits": limits})
    while True:
        signal.pause()


def adopt(reported: Doc) -> Effects:
    os.umask(reported["umask"])
    for limit, values in reported["limits"]:
        with contextlib.suppress(OSError, ValueError):
            resource.setrlimit(limit, tuple(values))
    return Effects(reported["env"], reported["cwd"])
