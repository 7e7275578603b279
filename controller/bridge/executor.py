"""The changes to submitit's SlurmExecutor and SlurmJob.

They are made in place, so a pickled job stays submitit's own.
"""

from __future__ import annotations

import contextlib
import glob
import json
import math
import os
import re
import socket
import sys
import time
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

from submitit.core import core, utils
from submitit.slurm import slurm

_FRESH_SECONDS = 0.5


def patch() -> None:
    executor: Any = slurm.SlurmExecutor
    job: Any = slurm.SlurmJob
    executor.affinity = classmethod(lambda _: 2)  # so that AutoExecutor chooses it, whatever ctl's back end
    executor._internal_process_submissions = _submit
    job.watcher = Watcher()
    job.done, job.cancel, job._interrupt, job._get_logs_string = _done, _cancel, _interrupt, _logs
    job._get_outcome_and_result = _outcome


def ask(verb: str, **details: Any) -> Any:
    with socket.socket(socket.AF_UNIX) as line:
        try:
            line.connect(os.environ["CTL_SUBMITIT_SOCKET"])
            line.sendall(json.dumps({"verb": verb, **details}, default=str).encode() + b"\n")
            answer = json.loads(line.makefile("rb").readline())
        except (OSError, ValueError) as error:
            raise utils.FailedSubmissionError(f"ctl submitit has gone ({error}); its jobs run on") from None
    if "error" in answer:
        raise utils.FailedSubmissionError(answer["error"])
    return answer["result"]


class Watcher(core.InfoWatcher):
    """Takes the jobs' states from ctl, and so never from sacct."""

    def update_if_long_enough(self, mode: str) -> None:
        if mode == "force" or (mode != "cache" and time.time() - self._last_status_check > _FRESH_SECONDS):
            self.update()

    def update(self) -> None:
        self._info_dict.update(ask("states"))
        self._last_status_check = time.time()

    def get_state(self, job_id: str, mode: str = "standard") -> str:
        return self.get_info(job_id, mode=mode).get("State", "UNKNOWN")


def _submit(executor: Any, submissions: list[Any]) -> list[Any]:
    folder = utils.JobPaths.get_first_id_independent_folder(executor.folder) / f".submitted-{uuid.uuid4().hex}"
    folder.mkdir(parents=True)
    for index, each in enumerate(submissions):
        each.set_timeout(executor.parameters.get("time", 5), executor.max_num_timeout)
        each.dump(folder / f"{index}.pkl")
        size, most = (folder / f"{index}.pkl").stat().st_size / 2**30, getattr(executor, "max_pickle_size_gb", math.inf)
        if index == 0 and size * len(submissions) > most:
            raise RuntimeError(
                f"Submitting an estimated {len(submissions)} x {size:.2f} > {most}GB of objects; raise "
                f"max_pickle_size_gb"
            )
    path = [each for each in os.environ.get("PYTHONPATH", "").split(":") if not each.endswith("/controller/bridge")]
    environment = {
        name: value
        for name, value in {**os.environ, "PYTHONPATH": ":".join(path)}.items()
        if value or name != "PYTHONPATH"
    }
    can_continue = all(
        hasattr(each.function, "checkpoint") or hasattr(each.function, "__submitit_checkpoint__")
        for each in submissions
    )
    details = {
        "parameters": executor.parameters,
        "python": getattr(executor, "python", sys.executable),
        "folder": executor.folder,
        "pickles": folder,
        "size": len(submissions),
        "timeouts": executor.max_num_timeout if can_continue else 0,
        "cwd": os.getcwd(),
        "environment": environment,
    }
    answer = ask("submit", submission=details)
    jobs: list[Any] = [slurm.SlurmJob(executor.folder, each, range(answer["tasks"])) for each in answer["ids"]]
    for index, job in enumerate(jobs):
        job.paths.folder.mkdir(parents=True, exist_ok=True)
        with contextlib.suppress(FileExistsError):  # when --name has attached it to an earlier submission
            job.paths.submitted_pickle.symlink_to(folder / f"{index}.pkl")
    return jobs


def _done(job: Any, force_check: bool = False) -> bool:
    """Return whether the job is over, by ctl's word.

    A rank can leave a result file in an attempt that is then continued.
    """
    mode = "force" if force_check else "standard"
    if job.watcher.get_state(job.job_id, mode) == "UNKNOWN":
        return core.Job.done(job, force_check)
    return bool(job.watcher.is_done(job.job_id, "cache"))


def _outcome(job: Any) -> tuple[str, Any]:
    os.listdir(job.paths.folder)  # which makes NFS look at the folder afresh
    info = job.get_info("cache")
    if info and not job.paths.result_pickle.exists():
        if info["State"] != "FAILED":
            raise utils.UncompletedJobError(f"Job {job.job_id} is {info['State']}: {info['Reason']}")
        # The rank was killed, or never started, so it could not write this itself.
        utils.cloudpickle_dump(("error", f"{info['JobName']}: {info['Reason']}"), job.paths.result_pickle)
    return core.Job._get_outcome_and_result(job)


def _steer(verb: str, otherwise: Callable[..., None]) -> Callable[..., None]:
    def steer(job: Any, *arguments: Any, **options: Any) -> None:
        if not ask(verb, job_id=job.job_id):  # it is not ctl's
            otherwise(job, *arguments, **options)

    return steer


_cancel, _interrupt = _steer("cancel", core.Job.cancel), _steer("requeue", slurm.SlurmJob._interrupt)


def _logs(job: Any, name: str) -> str | None:
    """Return the output of all the attempts so far. ctl keeps stdout and stderr in one log."""
    link = getattr(job.paths, name)
    if not link.is_symlink():
        return core.Job._get_logs_string(job, name)
    before, _, after = re.split(r"(?<=/attempt-)(\d+)(?=[^/]*$)", os.readlink(link))
    logs = glob.glob(f"{glob.escape(before)}*{after}")
    numbered = sorted((int(number), log) for log in logs if (number := log[len(before) : -len(after)]).isdecimal())
    return "".join(Path(log).read_text(errors="replace") for _, log in numbered)
