"""One task of a `python:` Job. The user's Python runs this file alone: it needs submitit, and nothing of ctl."""

import importlib.util
import json
import os
import re
import signal
import sys
from typing import Any, NamedTuple

HANDED_OVER = 75  # see supervisor.py

_GRANTED_GPUS = [gpu for gpu in os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",") if gpu]


class Work(NamedTuple):
    function: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    @property
    def checkpoint(self) -> Any:
        found = getattr(self.function, "__submitit_checkpoint__", getattr(self.function, "checkpoint", None))
        return found if callable(found) else None


def main() -> None:
    sys.path[0] = os.getcwd()
    if importlib.util.find_spec("submitit") is None:
        sys.exit(f"ctl: a `python:` Job needs submitit, which {sys.executable} does not have; pip install submitit")
    _patch_submitit()
    call = json.loads(os.environ.pop("CTL_PYTHON_CALL"))
    number, is_first = int(os.environ["CTL_ATTEMPT"]), os.environ["SUBMITIT_LOCAL_GLOBALID"] == "0"
    # Only the attempt just before may hand over. Anything older holds a used init file and a stale checkpoint.
    handed_over = _handover(number - 1)
    work = _load(handed_over) if os.path.exists(handed_over) else _build(call)
    if is_first:
        _report_init_files(work, number)
    # The other ranks carry on until rank 0 has saved, since it may need them for that.
    owner = os.getpid() if is_first else 0
    signal.signal(signal.Signals[f"SIG{os.environ['CTL_SIGNAL']}"], lambda *_: _hand_over(work, number, owner))
    work.function(*work.args, **work.kwargs)


def _build(call: dict[str, Any]) -> Work:
    module, _, path = call["callable"].partition(":")
    target: Any = importlib.import_module(module)
    for name in path.split("."):
        target = getattr(target, name)
    work = Work(target, (), call["args"])
    if call.get("namespace"):
        from argparse import Namespace

        work = Work(target, (Namespace(**call["args"]),), {})
    return Work(target(*work.args, **work.kwargs), (), {}) if isinstance(target, type) else work


def _load(path: str) -> Work:
    from submitit.core.utils import DelayedSubmission

    delayed = DelayedSubmission.load(path)
    return Work(delayed.function, delayed.args, delayed.kwargs)


def _attempt_dir(number: int) -> str:
    return f"{os.environ['CTL_RUN_DIR']}/.ctl/attempts/{number}"


def _handover(number: int) -> str:
    """Named for what runs, so that a spec changed with --keep-run is built afresh."""
    return f"{_attempt_dir(number)}/next-{os.environ['CTL_WORK']}.pickle"


def _hand_over(work: Work, number: int, owner: int) -> None:
    if os.getpid() != owner:  # another rank, or a forked data loader that has inherited this handler
        return
    signal.signal(signal.Signals[f"SIG{os.environ['CTL_SIGNAL']}"], signal.SIG_IGN)
    try:
        following = work.checkpoint(*work.args, **work.kwargs) if work.checkpoint else None
        if following is not None:
            following.dump(f"{_handover(number)}.draft")
            os.replace(f"{_handover(number)}.draft", _handover(number))
    except Exception:
        sys.excepthook(*sys.exc_info())
    sys.exit(HANDED_OVER)


def _patch_submitit() -> None:
    """Its local environment has our ranks, but knows nothing of other hosts, free ports or a pool's GPUs."""
    from submitit.helpers import TorchDistributedEnvironment
    from submitit.local.local import LocalJobEnvironment

    job: Any = LocalJobEnvironment
    torch: Any = TorchDistributedEnvironment
    export = torch.export

    def export_granted_gpu(self: Any, set_cuda_visible_devices: bool = True, **options: Any) -> Any:
        export(self, set_cuda_visible_devices, **options)
        if set_cuda_visible_devices and _GRANTED_GPUS:
            os.environ["CUDA_VISIBLE_DEVICES"] = _GRANTED_GPUS[self.local_rank % len(_GRANTED_GPUS)]
        return self

    job.hostnames = property(lambda _: os.environ["CTL_HOSTS"].split(","))
    torch._get_master_port = lambda _: int(os.environ["CTL_MASTER_PORT"])
    torch.export = export_granted_gpu


def _report_init_files(work: Work, number: int) -> None:
    """Tell the runner of init files that the class has named for itself, such as `args.dist_url`."""
    found = set(_init_urls(work, depth=5)) - {os.environ["CTL_INIT_URL"]}
    if found:
        with open(f"{_attempt_dir(number)}/task.json", "w") as file:
            json.dump({"initFiles": [url.removeprefix("file://") for url in found]}, file)


def _init_urls(value: Any, depth: int, name: object = "") -> list[str]:
    if isinstance(value, str):
        is_rendezvous = re.search(r"dist_?url|init_?(method|file|url)|rendezvous|rdzv", str(name), re.IGNORECASE)
        return [value] if is_rendezvous and value.startswith("file://") else []
    members = enumerate(value[:100]) if isinstance(value, (list, tuple)) else _fields(value).items()
    return [url for key, item in members for url in _init_urls(item, depth - 1, key)] if depth else []


def _fields(value: Any) -> dict[Any, Any]:
    fields = value if isinstance(value, dict) else getattr(value, "__dict__", {})
    return fields if isinstance(fields, dict) and len(fields) < 1000 else {}


if __name__ == "__main__":
    main()
