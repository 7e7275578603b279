"""slurmrestd's two dialects: v0.0.38, and v0.0.40 onward. Pure."""

import math
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote

from controller.backends.slurm import flags, parsing
from controller.model.queue import ENDED, Batch, QueueEntry, token_in
from controller.model.resolve import Request
from controller.protocol.codec import Doc
from controller.protocol.hostlist import expand_hosts

OLD = 38
VERSIONS = (45, 44, 43, 42, 41, 40, OLD)  # newest first

_MAIL_TYPES = {
    "ALL": ["BEGIN", "END", "FAIL", "REQUEUE"],
    "TIME_LIMIT": ["TIME=100%"],
    **{f"TIME_LIMIT_{percent}": [f"TIME={percent}%"] for percent in (90, 80, 50)},
}
# A job's state is a base state and flags. These flags say more than the base does, as in squeue.
_FLAGS = ("COMPLETING", "STAGE_OUT", "CONFIGURING", "REQUEUE_HOLD", "SPECIAL_EXIT", "STOPPED", "SIGNALING")


def uncarried(request: Request, version: int = VERSIONS[0]) -> Iterator[str]:
    """Yield the fields that this version would drop or refuse."""
    if request.extra:
        yield "slurm.sbatchArgs"
    if request.max_nodes:
        yield "a range in resources.nodes"
    if request.gpu_option == "gres" and version == OLD:
        yield "slurm.gpuOption"
    if request.network and version == OLD:
        yield "slurm.network"
    if request.segment and version < 41:
        yield "slurm.segment"


def submission(batch: Batch, version: int) -> Doc:
    request = batch.request
    job: Doc = {
        "name": batch.name,
        "current_working_directory": batch.directory,
        "standard_output": flags.output_pattern(batch),
        "array": flags.array_spec(batch) if batch.size else "",
        "tasks_per_node": request.tasks_per_node,
        # sbatch works this out for itself. The daemon would take one task, on however many nodes.
        "tasks": (request.nodes or 1) * (request.tasks_per_node or 1),
        "cpus_per_task": request.cpus_per_task,
        "partition": request.partition or batch.environment.get("SBATCH_PARTITION"),
        "account": request.account or batch.environment.get("SBATCH_ACCOUNT"),
        "qos": request.qos or batch.environment.get("SBATCH_QOS"),
        "constraints": request.constraint,
        "reservation": request.reservation,
        "comment": request.comment,
        "mail_user": request.mail_user,
    }
    job = {name: value for name, value in (job | (_old(batch) if version == OLD else _new(batch))).items() if value}
    if request.memory is not None:
        job["memory_per_node"] = request.memory if version == OLD else _set(request.memory)
    # In v0.0.38, `requeue: false` turns requeue on.
    job |= {"no_requeue": True} if version == OLD and not request.requeue else {"requeue": request.requeue}
    # srun takes these from the environment, where sbatch would have put them.
    shape = {
        "SLURM_NTASKS_PER_NODE": request.tasks_per_node,
        "SLURM_GPUS_PER_NODE": request.gpu_option != "gres" and flags.gpus(request),
    }
    env = batch.environment | {name: str(value) for name, value in shape.items() if value}
    if version == OLD:
        return {"script": batch.script, "job": job | {"environment": env}}
    return {"job": job | {"script": batch.script, "environment": [f"{name}={value}" for name, value in env.items()]}}


def cancellations(targets: list[str], version: int) -> list[tuple[str, Doc | None]]:
    """Return the paths to DELETE, with their bodies.

    Array tasks go in the path only in v0.0.38: later versions refuse a list there, and Slurm 23.11 takes one task for
    its whole array. Early releases of 23.11 have no `jobs` route, so v0.0.40 is sent there only what must be.
    """
    in_path = [each for each in targets if version == OLD or (version == 40 and "_" not in each)]
    in_body = sorted({*targets} - {*in_path})
    calls: list[tuple[str, Doc | None]] = [(f"job/{quote(each)}", None) for each in in_path]
    return [*calls, ("jobs", {"jobs": in_body})] if in_body else calls


def queue_entries(reply: Doc, uid: int) -> list[QueueEntry]:
    """Return this user's jobs from a reply that lists every user's."""
    found = []
    for job in reply["jobs"]:
        if job.get("user_id") != uid or not parsing.is_ours(str(job.get("name"))):
            continue
        state = _state(job["job_state"])
        array, task = _number(job.get("array_job_id")), _number(job.get("array_task_id"))
        queue_entry = QueueEntry(
            token=token_in(job["name"]),
            task=None,
            job_id=str(array or job["job_id"]),
            state=state,
            reason=parsing.plain_reason(state, job.get("state_description") or job.get("state_reason") or ""),
            restarts=job.get("restart_cnt") or 0,
            nodes=job.get("nodes") or "",
            exit_code=_exit_code(job.get("exit_code")),
            start_time=_number(job.get("start_time")) or None,
        )
        found += parsing.each_task(queue_entry, (job.get("array_task_string") or "") if task is None else str(task))
    return found


def complaints(reply: Doc, kind: str = "errors") -> str:
    said = (each.get(key) for each in reply.get(kind) or () for key in ("description", "error"))
    return "; ".join(dict.fromkeys(filter(None, said)))


def _old(batch: Batch) -> Doc:
    request = batch.request
    return {
        "open_mode": "append",
        "nodes": request.nodes,
        "gpus_per_node": flags.gpus(request),
        "memory_per_gpu": request.memory_per_gpu,
        "memory_per_cpu": request.memory_per_cpu,
        "time_limit": flags.minutes(request),
        "time_minimum": math.ceil(request.min_time / 60),
        "exclude_nodes": request.exclude,
        "exclusive": request.exclusive and "exclusive",
        "mail_type": ",".join(request.mail_on),
    }


def _new(batch: Batch) -> Doc:
    request = batch.request
    return {
        "open_mode": ["APPEND"],
        "minimum_nodes": request.nodes,
        "maximum_nodes": request.nodes,
        "tres_per_node": request.gpus_per_node and f"gres/gpu:{flags.gpus(request)}",
        "memory_per_tres": request.memory_per_gpu and f"gres/gpu:{request.memory_per_gpu}",
        "memory_per_cpu": request.memory_per_cpu and _set(request.memory_per_cpu),
        "time_limit": request.time and _set(flags.minutes(request)),
        "time_minimum": request.min_time and _set(math.ceil(request.min_time / 60)),
        "excluded_nodes": expand_hosts(request.exclude),
        "shared": request.exclusive and ["none"],
        "mail_type": [name for each in request.mail_on for name in _MAIL_TYPES.get(each, [each])],
        "network": request.network,
        "segment_size": request.segment and _set(request.segment),
    }


def _set(number: int) -> Doc:
    return {"set": True, "infinite": False, "number": number}


def _number(value: Any) -> int | None:
    if isinstance(value, dict):
        return int(value["number"]) if value.get("set") and not value.get("infinite") else None
    return None if value is None else int(value)


def _state(value: str | list[str]) -> str:
    words = [value] if isinstance(value, str) else value
    return next((flag for flag in _FLAGS if flag in words), next((word for word in words if word in ENDED), words[0]))


def _exit_code(value: Any) -> int:
    if not isinstance(value, dict):
        return parsing.exit_code(str(value or 0))
    signal = _number(value.get("signal", {}).get("id"))
    return 128 + signal if signal else _number(value.get("return_code")) or 0
