"""What the store keeps of the controller's last pass."""

from typing import NamedTuple

from controller.protocol.codec import Doc


class LastPass(NamedTuple):
    time: float = 0
    revision: int = -1  # of the store, when the last pass that acted began
    asked: float = 0  # when a scheduler was last asked, and when all of them last answered
    answered: float = 0
    failure: str = ""
    unreadable: tuple[str, ...] = ()
    elsewhere: tuple[str, ...] = ()  # the other clusters that have unfinished runs here
    estimates: Doc = {}  # when Slurm expects to start each waiting job, by token
