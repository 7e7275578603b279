"""One task of a `python:` Job. The user's Python runs this file alone: it needs submitit, and nothing of ctl."""

import argparse
import contextlib
import importlib.util
import json
import os
import re
import signal
import sys
import traceback
from collections.abc import Iterator
from typing import Any, NamedTuple

HANDED_OVER = 75  # see supervisor.py

_GRANTED_GPUS = [gpu for gpu in os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",") if gpu]
_RENDEZVOUS = re.compile(r"dist_?url|init_?(method|file|url)|rendezvous|rdzv", re.IGNORECASE)
_NEVER_CALLED = "{} returned a {} that was never called, so nothing was trained; name that class in python.callable"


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
    result_file = _enter_submitit_folder(call["folder"], number) if "folder" in call else ""
    try:
        work = _submitted(call, number) if "submission" in call else _named(call, number)
        told = {"initFiles": _own_init_files(work), "warnings": []}
        if is_first and told["initFiles"]:
            _tell_runner(told, number)
        # The other ranks carry on until rank 0 has saved, since it may need them for that.
        owner = os.getpid() if is_first else 0
        signal.signal(_warning(), lambda *_: _hand_over(work, number, owner))
        value = work.function(*work.args, **work.kwargs)
    except Exception:
        _save(result_file, "error", traceback.format_exc())
        raise
    signal.signal(_warning(), signal.SIG_IGN)
    if (
        is_first
        and "callable" in call
        and callable(value)
        and (Work(value, (), {}).checkpoint or "Trainer" in type(value).__name__)
    ):
        _tell_runner({**told, "warnings": [_NEVER_CALLED.format(call["callable"], type(value).__name__)]}, number)
    _save(result_file, "success", value)
    _save(f"{os.environ['CTL_RUN_DIR']}/.ctl/result.pickle" if is_first else "", "success", value)


def _named(call: dict[str, Any], number: int) -> Work:
    # Only the attempt just before may hand over. Anything older holds a used init file and a stale checkpoint.
    if os.path.exists(_handover(number - 1)):
        return _load(_handover(number - 1))
    target, work = _imported(call["callable"]), Work(None, (), call["args"])
    if "parser" in call:
        work = Work(None, (_namespace(_imported(call["parser"]), call["args"]),), {})
    elif call.get("namespace"):
        work = Work(None, (argparse.Namespace(**call["args"]),), {})
    return (
        Work(target(*work.args, **work.kwargs), (), {}) if isinstance(target, type) else work._replace(function=target)
    )


def _submitted(call: dict[str, Any], number: int) -> Work:
    """Return the newest state of a script's submission, with this attempt's init file and checkpoint."""
    work = _load(next(filter(os.path.exists, map(_handover, range(number - 1, 0, -1))), call["submission"]))
    for fields, name in _init_urls(work):
        fields[name] = os.environ["CTL_INIT_URL"]
    if "resume" in call and (checkpoint := os.environ.get("CTL_CHECKPOINT")):
        *path, last = call["resume"].split(".")
        for holder in (work.function, work.kwargs, *work.args, *({path[0]: each} for each in work.args if path)):
            for name in path:
                holder = _fields(holder).get(name)
            if last in _fields(holder):
                _fields(holder)[last] = checkpoint
                return work
        raise AttributeError(f"ctl submitit --resume: what was submitted has no {call['resume']}")
    return work


def _imported(name: str) -> Any:
    module, _, path = name.partition(":")
    target: Any = importlib.import_module(module)
    for part in path.split("."):
        target = getattr(target, part)
    return target


def _namespace(source: Any, given: dict[str, Any]) -> argparse.Namespace:
    """Return the parser's defaults with the given values over them. Text goes through its option's `type`."""
    parser = source if isinstance(source, argparse.ArgumentParser) else source()
    actions = {each.dest: each for each in parser._actions if each.dest not in ("help", argparse.SUPPRESS)}
    defaults = {name: each.default for name, each in actions.items() if each.default is not argparse.SUPPRESS}
    values = {**parser._defaults, **defaults}
    given = {name.replace("-", "_"): value for name, value in given.items()}
    if unknown := given.keys() - actions.keys() - values.keys():
        sys.exit(f"ctl: python.args has {', '.join(sorted(unknown))}, which python.parser does not know")
    if missing := {name for name, each in actions.items() if each.required and each.nargs != "*"} - given.keys():
        sys.exit(f"ctl: python.parser requires {', '.join(sorted(missing))}; add that to python.args")
    values.update(given)
    for name, each in actions.items():
        if isinstance(values.get(name), str) and callable(each.type):
            values[name] = each.type(values[name])
    return argparse.Namespace(**values)


def _load(path: str) -> Work:
    from submitit.core.utils import DelayedSubmission

    os.listdir(os.path.dirname(path))  # which makes NFS look at the folder afresh
    delayed = DelayedSubmission.load(path)
    return Work(delayed.function, delayed.args, delayed.kwargs)


def _save(path: str, outcome: str, value: Any) -> None:
    """Write a result in submitit's format. A value that cannot be pickled fails only whoever asks for it."""
    import cloudpickle

    if not path:
        return
    try:
        content = cloudpickle.dumps((outcome, value))
    except Exception as error:
        content = cloudpickle.dumps(("error", f"its return value could not be saved: {error!r}"))
    with open(f"{path}.draft", "wb") as file:
        file.write(content)
    os.replace(f"{path}.draft", path)


def _enter_submitit_folder(folder: str, number: int) -> str:
    """Give the task its files in a script's folder, with links to ctl's log. Returns the file for its result."""
    from submitit import JobEnvironment

    os.environ["SUBMITIT_FOLDER"] = folder
    job = JobEnvironment()
    os.makedirs(job.paths.folder, exist_ok=True)
    for path in (job.paths.result_pickle, job.paths.stdout, job.paths.stderr):
        with contextlib.suppress(FileNotFoundError):
            os.unlink(path)
    rank = f".rank-{job.global_rank}" if job.global_rank else ""
    for path in (job.paths.stdout, job.paths.stderr):
        os.symlink(f"{os.environ['CTL_RUN_DIR']}/logs/attempt-{number}{rank}.log", path)
    return str(job.paths.result_pickle)


def _attempt_dir(number: int) -> str:
    return f"{os.environ['CTL_RUN_DIR']}/.ctl/attempts/{number}"


def _handover(number: int) -> str:
    """Return the file of an attempt's last state.

    Its name says what ran, so that --keep-run builds a new spec afresh.
    """
    return f"{_attempt_dir(number)}/next-{os.environ['CTL_WORK']}.pickle"


def _warning() -> signal.Signals:
    return signal.Signals[f"SIG{os.environ['CTL_SIGNAL']}"]


def _hand_over(work: Work, number: int, owner: int) -> None:
    if os.getpid() != owner:  # another rank, or a forked data loader that has inherited this handler
        return
    signal.signal(_warning(), signal.SIG_IGN)
    try:
        following = work.checkpoint(*work.args, **work.kwargs) if work.checkpoint else None
        if following is not None:
            following.dump(f"{_handover(number)}.draft")
            os.replace(f"{_handover(number)}.draft", _handover(number))
    except Exception:
        sys.excepthook(*sys.exc_info())
    sys.exit(HANDED_OVER)


def _patch_submitit() -> None:
    """Teach submitit's local environment, which has our ranks, of other hosts, arrays, free ports and a pool's GPUs."""
    from submitit.helpers import TorchDistributedEnvironment
    from submitit.local.local import LocalJobEnvironment

    job: Any = LocalJobEnvironment
    torch: Any = TorchDistributedEnvironment
    export = torch.export
    array, _, index = os.environ["SUBMITIT_LOCAL_JOB_ID"].partition("_")

    def export_granted_gpu(self: Any, set_cuda_visible_devices: bool = True, **options: Any) -> Any:
        export(self, set_cuda_visible_devices, **options)
        if set_cuda_visible_devices and _GRANTED_GPUS:
            os.environ["CUDA_VISIBLE_DEVICES"] = _GRANTED_GPUS[self.local_rank % len(_GRANTED_GPUS)]
        return self

    job.hostnames = property(lambda _: os.environ["CTL_HOSTS"].split(","))
    job.array_job_id, job.array_task_id = (array, index) if index else (None, None)
    torch._get_master_port = lambda _: int(os.environ["CTL_MASTER_PORT"])
    torch.export = export_granted_gpu


def _tell_runner(news: dict[str, Any], number: int) -> None:
    with open(f"{_attempt_dir(number)}/task.json", "w") as file:
        json.dump(news, file)


def _own_init_files(work: Work) -> list[str]:
    """Return the init files that the class has named for itself, such as `args.dist_url`."""
    urls = {fields[name] for fields, name in _init_urls(work)} - {os.environ["CTL_INIT_URL"]}
    return [url.removeprefix("file://") for url in urls]


def _init_urls(value: Any, depth: int = 5) -> Iterator[tuple[dict[Any, Any], Any]]:
    """Yield each place that holds an init file's address: the dict, and the key in it."""
    fields = _fields(value)
    for name, item in list(fields.items()):
        if isinstance(item, str) and item.startswith("file://") and _RENDEZVOUS.search(str(name)):
            yield fields, name
    for item in (value[:100] if isinstance(value, (list, tuple)) else list(fields.values())) if depth else ():
        yield from _init_urls(item, depth - 1)


def _fields(value: Any) -> dict[Any, Any]:
    fields = value if isinstance(value, dict) else getattr(value, "__dict__", {})
    return fields if isinstance(fields, dict) and len(fields) < 1000 else {}


if __name__ == "__main__":
    main()
