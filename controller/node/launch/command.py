"""From a launch to the arguments and environment of each task. These are pure, so `ctl render` can show them."""

import json
import os
import re
from typing import Any, Optional

from ...protocol import shell
from ...protocol.codec import Doc
from ...protocol.order import Launch, Policy
from ...protocol.placeholders import RANK_NAMES, script_index
from ...protocol.run_folder import RunFolder
from ...protocol.values import Values, fill, fill_data, fill_words, placeholders, text
from .messages import TaskPlacement

RUNNER = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))  # holds node/ and protocol/

TASK_MARK = "CTL_TASK"  # tells the program's processes from those of ctl, which have the attempt's variables too

_VARIABLES = {
    "CTL_JOB_NAME": "job.name",
    "CTL_RUN_ID": "run.id",
    "CTL_RUN_DIR": "run.dir",
    "CTL_RUN_UUID": "run.uuid",
    "CTL_ATTEMPT": "attempt",
    "CTL_CHECKPOINT": "checkpoint",
    "CTL_INIT_FILE": "initFile",
    "CTL_INIT_URL": "initUrl",
    "CTL_MASTER_ADDR": "masterAddr",
    "CTL_MASTER_PORT": "masterPort",
}

Changes = dict[str, Optional[str]]  # to an environment; None unsets


def attempt_environment(launch: Launch, values: Values) -> Changes:
    """Return the variables that `setup` and every task get."""
    changes: Changes = {name: text(values[source]) or None for name, source in _VARIABLES.items()}
    if launch.cpus_per_task and launch.launcher == "once":  # on 22.05 and 23.02, the user's srun does not inherit it
        changes["SRUN_CPUS_PER_TASK"] = str(launch.cpus_per_task)
    if launch.tracker == "wandb":
        changes.update(WANDB_RUN_ID=values["run.uuid"], WANDB_NAME=values["job.name"], WANDB_RESUME="allow")
        changes.update({"WANDB_RUN_GROUP": launch.sweep} if launch.sweep else {})
    return {**changes, **_users_environment(launch, values, by_rank=False)}


def apply_changes(environment: dict[str, str], changes: Changes) -> dict[str, str]:
    return {name: value for name, value in {**environment, **changes}.items() if value is not None}


def task_command(
    launch: Launch, policy: Policy, values: Values, place: TaskPlacement, hosts: list[str], interface: str = ""
) -> tuple[list[str], Changes]:
    values = {**values, "rank": place.rank, "localRank": place.local_rank, "nodeRank": place.node_rank}
    changes = {**_rank_environment(launch, values, place, hosts), TASK_MARK: str(place.rank)}
    if interface:
        changes.update(GLOO_SOCKET_IFNAME=interface, NCCL_SOCKET_IFNAME=interface)
    changes = {name: value for name, value in changes.items() if name not in launch.env}
    changes.update(_users_environment(launch, values, by_rank=True))

    argv = _python(launch.python, values, changes) if launch.python else _command(launch, policy, values, changes)
    under_torchrun = launch.launcher == "torchrun" and os.path.basename(argv[0]) != "torchrun"
    if under_torchrun and (argv[0].endswith(".py") or argv[0] == "-m"):
        argv = ["python", *argv]
    argv = _prepared(argv, launch, values, changes, "LOCAL_RANK" if under_torchrun else str(place.local_rank))
    if launch.launcher == "torchrun":
        changes["TORCH_ELASTIC_SHUTDOWN_TIMEOUT"] = str(round(policy.lead(launch.time)) + 1)
    if under_torchrun:
        argv = ["torchrun", "--no-python", *argv]
    return in_apptainer(argv, launch, values), changes


def mounts(launch: Launch, values: Values) -> list[str]:
    """Return the user's mounts, then the folders that the program and our own code need, each onto itself."""
    assert launch.container
    ours = [values["run.dir"], launch.project, values["workingDir"], *_input_folders(launch), RUNNER]
    wanted = [os.path.expanduser(fill(mount, values)) for mount in launch.container.mounts] + ours
    return list(dict.fromkeys(mount if ":" in mount else f"{mount}:{mount}" for mount in wanted))


def folders_read(launch: Launch, values: Values, folder: RunFolder) -> list[str]:
    """Return the folders in which a task will look for what other hosts have only just written."""
    checkpoint = values["checkpoint"]
    written = [folder.attempt_dir(values["attempt"]), folder.init_dir, values["workingDir"], *_input_folders(launch)]
    return [*written, *([checkpoint] if checkpoint else [])]


def _input_folders(launch: Launch) -> list[str]:
    results = (
        os.path.dirname(path) for name, path in launch.after_values.items() if name.split(".")[2:] == ["results"]
    )
    return [*launch.after.values(), *filter(os.path.isabs, results)]


def script_file(launch: Launch, values: Values) -> Optional[tuple[str, str]]:
    """Return the path and text of a `command` that is a script. As under sbatch, it is run from a file."""
    if not isinstance(launch.command, str):
        return None
    return _script_path(values), shell.bind(launch.command, {**values, **dict.fromkeys(RANK_NAMES, 0)})[0]


def _script_path(values: Values) -> str:
    return f"{values['run.dir']}/.ctl/attempts/{values['attempt']}/{values['job.name']}.script"


def _users_environment(launch: Launch, values: Values, *, by_rank: bool) -> Changes:
    return {
        name: None if template is None else fill(template, values)
        for name, template in launch.env.items()
        if any(used in RANK_NAMES for _, used in placeholders(template)) == by_rank
    }


def _rank_environment(launch: Launch, values: Values, place: TaskPlacement, hosts: list[str]) -> Changes:
    variables: Doc = {}

    address, port = (
        fill(launch.env.get(f"MASTER_{name.upper()}") or f"${{{{ master{name} }}}}", values)
        for name in ("Addr", "Port")
    )
    if launch.python:  # TorchDistributedEnvironment refuses to run where RANK and the like are set
        variables = {
            "SUBMITIT_EXECUTOR": "local",
            "SUBMITIT_FOLDER": values["run.dir"],
            "SUBMITIT_LOCAL_JOB_ID": values["run.firstJobId" if "submission" in launch.python else "run.id"],
            "SUBMITIT_LOCAL_NTASKS": values["worldSize"],
            "SUBMITIT_LOCAL_JOB_NUM_NODES": len(hosts),
            "SUBMITIT_LOCAL_NODEID": place.node_rank,
            "SUBMITIT_LOCAL_GLOBALID": place.rank,
            "SUBMITIT_LOCAL_LOCALID": place.local_rank,
            "CTL_HOSTS": ",".join(hosts),
        }
    elif launch.launcher == "srun":
        variables = {
            "RANK": place.rank,
            "LOCAL_RANK": place.local_rank,
            "NODE_RANK": place.node_rank,
            "WORLD_SIZE": values["worldSize"],
            "LOCAL_WORLD_SIZE": place.local_size,
            "MASTER_ADDR": address,
            "MASTER_PORT": port,
        }
    elif launch.launcher == "torchrun":
        variables = {
            "PET_NNODES": len(hosts),
            "PET_NPROC_PER_NODE": launch.tasks_per_node,
            "PET_NODE_RANK": place.node_rank,
            "PET_MASTER_ADDR": address,
            "PET_MASTER_PORT": port,
        }
    return {name: str(value) for name, value in variables.items()}


def _command(launch: Launch, policy: Policy, values: Values, changes: Changes) -> list[str]:
    resuming = policy.checkpoint.resume_args if policy.checkpoint and values["checkpoint"] else ()
    arguments = fill_words((*launch.args, *resuming), values)
    if isinstance(launch.command, str):
        _bound(launch.command, values, changes)
        return [*(launch.interpreter or shell.STRICT_BASH), _script_path(values), *arguments]
    script, words = script_index(launch.command), []
    for at, word in enumerate(launch.command):
        words += [_bound(word, values, changes)] if at == script else fill_words([word], values)
    return words + arguments


def _python(python: Doc, values: Values, changes: Changes) -> list[str]:
    call = {**python, "args": fill_data(python.get("args", {}), values)}
    call.update({name: fill(python[name], values) for name in ("submission", "folder") if name in python})
    changes["CTL_PYTHON_CALL"] = json.dumps(call)
    executable = os.path.expanduser(fill(python.get("executable", "python"), values))
    return [executable, "-u", os.path.join(RUNNER, "node/launch/python_task.py")]


def _prepared(argv: list[str], launch: Launch, values: Values, changes: Changes, local_rank: str) -> list[str]:
    """Put `taskSetup` and numactl before the program, in a shell that the program then replaces."""
    if not launch.task_setup and not launch.tasks_per_domain:
        return argv
    domain = f"$(({local_rank} / {launch.tasks_per_domain}))"
    binding = f"numactl --cpunodebind={domain} --membind={domain} " if launch.tasks_per_domain else ""
    # The arguments are put aside, because `source activate` would take them for its own.
    setup = _bound(launch.task_setup, values, changes)
    script = f'ctl_argv=("$@"); set --; {setup}\nexec {binding}"${{ctl_argv[@]}}"'
    return [*shell.BASH, script, "taskSetup", *argv]


def in_apptainer(argv: list[str], launch: Launch, values: Values) -> list[str]:
    if launch.container is None or launch.container.runtime != "apptainer":
        return argv
    binds = [word for mount in mounts(launch, values) for word in ("--bind", mount)]
    gpus = ["--nv"] if launch.gpus_per_node else []
    image = os.path.expanduser(fill(launch.container.image, values))
    return ["apptainer", "exec", "--no-eval", *gpus, *binds, "--pwd", values["workingDir"], image, *argv]


def _bound(script: str, values: Values, changes: Changes) -> str:
    bound, variables = shell.bind(script, values)
    changes.update(variables)
    return bound


def file_content(name: str, template: Any, values: Values) -> str:
    """Return the content of one of the spec's `files`.

    Text stays text. Data becomes YAML or JSON, by the file's name.
    """
    data = fill_data(template, values)
    if isinstance(template, str) and not isinstance(data, (dict, list)):
        return fill(template, values)
    if name.lower().endswith((".yaml", ".yml")):
        return "".join(f"{line}\n" for line in _yaml_lines(data))
    return json.dumps(data, indent=2, ensure_ascii=False) + "\n"


def _yaml_lines(data: Any) -> list[str]:
    if not data or not isinstance(data, (dict, list)):
        scalar = json.dumps(data, ensure_ascii=False)
        return [re.sub(r"^(-?\d+)e", r"\1.0e", scalar)]  # PyYAML takes 1e-05, with no point, for a string
    heads = [f"{json.dumps(key, ensure_ascii=False)}:" for key in data] if isinstance(data, dict) else ["-"] * len(data)
    lines = []
    for head, item in zip(heads, data.values() if isinstance(data, dict) else data):
        inner = _yaml_lines(item)
        nested = item and isinstance(item, (dict, list))
        lines += [head, *(f"  {line}" for line in inner)] if nested else [f"{head} {inner[0]}"]
    return lines
