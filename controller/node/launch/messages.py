"""What a runner tells its agents in order to start an attempt's tasks.

The other messages are small, and are plain dicts. Down go `renew`, `warn`, `terminate`, `kill`, `ping`, `stacks` and
`port`. Up come `hello`, `signalled`, `has-steps`, `usage`, `exited`, and the answers `pong`, `stacks` and `port`.
In a pool, `exited` names a free port too.
"""

from typing import NamedTuple, Optional

from ...protocol.codec import Doc
from ...protocol.limits import Limits
from ...protocol.order import Launch, Policy


class TaskPlacement(NamedTuple):
    """Where one task runs."""

    agent: int = 0
    rank: int = 0
    local_rank: int = 0
    node_rank: int = 0
    local_size: int = 1
    gpus: Optional[str] = None  # its slots among the node's GPUs, where handing them out is up to us


class Start(NamedTuple):
    launch: Launch
    policy: Policy
    values: Doc
    root: str
    cwd: str
    limits: Limits
    env: Doc  # changes to the agent's own environment; None unsets
    in_pool: bool
    # These are known only once every agent has reported.
    places: tuple[TaskPlacement, ...] = ()
    hosts: tuple[str, ...] = ()
    lease_seconds: float = 0
