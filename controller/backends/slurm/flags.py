"""A batch as sbatch's arguments. Arguments, since SBATCH_* variables outrank #SBATCH lines but not these."""

import math

from controller.model.queue import Batch
from controller.model.resolve import Request
from controller.model.units import format_memory


def sbatch_arguments(batch: Batch) -> list[str]:
    owned = [
        "--parsable",
        f"--job-name={batch.name}",
        f"--chdir={batch.directory}",
        f"--output={output_pattern(batch)}",
        "--open-mode=append",
        "--export=ALL",
        "--requeue" if batch.request.requeue else "--no-requeue",
    ]
    return [*owned, *([f"--array={array_spec(batch)}"] if batch.size else []), *request_arguments(batch.request)]


def request_arguments(request: Request) -> list[str]:
    memory = request.memory
    asked = {
        "nodes": node_range(request),
        "ntasks-per-node": request.tasks_per_node,
        "cpus-per-task": request.cpus_per_task,
        "mincpus": request.min_cpus,
        "gres" if request.gpu_option == "gres" else "gpus-per-node": gpus(request)
        and f"{'gpu:' * (request.gpu_option == 'gres')}{gpus(request)}",
        "mem": "" if memory is None else format_memory(memory) if memory else "0",
        "mem-per-gpu": request.memory_per_gpu and format_memory(request.memory_per_gpu),
        "mem-per-cpu": request.memory_per_cpu and format_memory(request.memory_per_cpu),
        "time": minutes(request),
        "time-min": math.ceil(request.min_time / 60),
        "partition": request.partition,
        "account": request.account,
        "qos": request.qos,
        "constraint": request.constraint,
        "reservation": request.reservation,
        "exclude": request.exclude,
        "comment": request.comment,
        "mail-user": request.mail_user,
        "mail-type": ",".join(request.mail_on),
        "network": request.network,
        "segment": request.segment,
    }
    flags = [f"--{name}={value}" for name, value in asked.items() if value]
    return [*flags, *(["--exclusive"] if request.exclusive else []), *request.extra]


def update_arguments(request: Request) -> list[str]:
    """Return what `scontrol update` needs to give a waiting job the parts of the request that it can change."""
    is_fixed = request.nodes and not request.max_nodes and not request.extra
    asked = {
        "TimeLimit": minutes(request),
        "Partition": request.partition,
        "QOS": request.qos,
        "Account": request.account,
        "NumTasks": is_fixed and request.nodes * request.tasks_per_node,
        "NumCPUs": is_fixed and request.nodes * request.cpus_per_node,
        "NumNodes": is_fixed and f"{request.nodes}-{request.nodes}",
    }
    return [f"{name}={value}" for name, value in asked.items() if value]


def node_range(request: Request) -> str:
    return f"{request.nodes}-{request.max_nodes}" if request.max_nodes else str(request.nodes or "")


def gpus(request: Request) -> str:
    if not request.gpus_per_node:
        return ""
    return f"{request.gpu_type}:{request.gpus_per_node}" if request.gpu_type else str(request.gpus_per_node)


def minutes(request: Request) -> int:
    return math.ceil(request.time / 60)


def array_spec(batch: Batch) -> str:
    return f"0-{batch.size - 1}" + (f"%{batch.throttle}" if batch.throttle else "")


def output_pattern(batch: Batch) -> str:
    return batch.output.replace("%", "%%")
