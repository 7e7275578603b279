"""ctl, a reconciling controller for Slurm. The names here are its public Python API; every module is private."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from controller.client.objects import Attempt, Best, Change, Job, JobStatus, Progress, Sweep, SweepStatus
    from controller.client.public import Client
    from controller.model.errors import CtlError

__all__ = ["Attempt", "Best", "Change", "Client", "CtlError", "Job", "JobStatus", "Progress", "Sweep", "SweepStatus"]
__version__ = "0.2.0"


def __getattr__(name: str) -> Any:
    """Import a public name when it is first used, so that the command does not pay for it."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = {"Client": "client.public", "CtlError": "model.errors"}.get(name, "client.objects")
    return getattr(importlib.import_module(f"{__name__}.{module}"), name)
