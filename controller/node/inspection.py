"""The node's side of `ctl exec`, `top` and `stacks`. It runs beside an attempt, and only reads its processes."""

import json
import os
import sys
import time
from typing import NamedTuple

from ..protocol import procfs
from ..protocol.codec import Doc
from ..protocol.order import current_order
from ..protocol.placeholders import attempt_values, run_values
from ..protocol.run_folder import RunFolder
from ..protocol.shared_dir import SharedDir, read_environment
from .launch import command, network, stacks, usage

_SAMPLE_SECONDS = 0.5


class Member(NamedTuple):
    """One process of the program."""

    process: procfs.Process
    environment: dict[str, str]

    @property
    def rank(self) -> str:
        """The rank that the program's own launcher gave it, or else ctl's."""
        told = self.environment
        if "PET_NODE_RANK" in told and "RANK" not in told:
            return "torchrun"
        is_users_step = told.get("SLURM_JOB_NAME") == told["CTL_JOB_NAME"] and "SLURM_STEP_ID" in told
        names = ("RANK", "OMPI_COMM_WORLD_RANK", *(["SLURM_PROCID"] if is_users_step else []), command.TASK_MARK)
        return next(told[name] for name in names if name in told)


def main(action: str, order_path: str, run_id: str, number: str, *arguments: str) -> int:
    folder = SharedDir.of_order(order_path).folder(run_id)
    members = _members(folder, number)
    if action == "exec":
        return _execute(order_path, folder, int(number), members, list(arguments))
    rows = _usage(members) if action == "top" else _stacks(members, *arguments)
    node = os.environ.get("SLURMD_NODENAME") or network.hostname()
    print("".join(json.dumps({"node": node, **row}) + "\n" for row in rows), end="")
    return 0


def _members(folder: RunFolder, number: str) -> list[Member]:
    """Return the attempt's processes on this node, oldest first."""
    wanted = {"CTL_RUN_DIR": folder.path, "CTL_ATTEMPT": number}
    node = os.environ.get("SLURMD_NODENAME")  # one machine can be several of Slurm's nodes
    found = (Member(each, procfs.environment(each.pid)) for each in procfs.processes())
    ours = (
        each for each in found if wanted.items() <= each.environment.items() and command.TASK_MARK in each.environment
    )
    here = (each for each in ours if not node or each.environment.get("SLURMD_NODENAME", node) == node)
    return sorted(here, key=lambda each: (each.process.started, each.process.pid))


def _usage(members: list[Member]) -> list[Doc]:
    time.sleep(_SAMPLE_SECONDS)
    rows = []
    for rank in dict.fromkeys(each.rank for each in members):
        own = [each for each in members if each.rank == rank]
        pairs = ((each.process, procfs.inspect(each.process.pid)) for each in own)
        seconds = sum(after.cpu_seconds - before.cpu_seconds for before, after in pairs if after)
        visible = own[0].environment.get("CUDA_VISIBLE_DEVICES", "")
        gpus = usage.gpus(visible) if visible else []
        memory = usage.memory_of(each.process.pid for each in own)
        cards = None if gpus is None else [each._asdict() for each in gpus]
        rows.append({"rank": rank, "cpus": round(seconds / _SAMPLE_SECONDS, 1), "memory": memory, "gpus": cards})
    return rows


def _stacks(members: list[Member], py_spy: str) -> list[Doc]:
    pythons = [each for each in members if stacks.runs_python(each.process.pid)]
    ranks = {each.process.pid: each.rank for each in pythons}
    # A child of the same rank is a data loader's worker or the like, and would only bury the rank's own stack.
    own = [each for each in pythons if each.rank != "torchrun" and ranks.get(each.process.parent) != each.rank]
    return [{"rank": each.rank, "stack": stacks.dump(py_spy, [each.process.pid])} for each in own]


def _execute(order_path: str, folder: RunFolder, number: int, members: list[Member], argv: list[str]) -> int:
    order, attempt = current_order(order_path), folder.attempt(number)
    values = run_values(order.launch, order.entry(attempt.task), folder)
    values.update(attempt_values(folder, attempt, (attempt.nodes[0], 0)))
    if members and order.launch.uses_pyxis:  # enroot takes the environment and the folder from that process
        argv = ["enroot", "exec", str(members[0].process.pid), *argv]
    if members and not order.launch.container:
        environment, cwd = dict(members[0].environment), os.readlink(f"/proc/{members[0].process.pid}/cwd")
    else:  # no task runs on this node, or a container has changed what they see
        inherited = {**read_environment(order.environment), **os.environ}
        environment = command.apply_changes(inherited, command.attempt_environment(order.launch, values))
        gpus = {
            name: value for each in members[:1] for name, value in each.environment.items() if "VISIBLE_DEV" in name
        }
        environment, cwd = {**environment, **gpus}, values["workingDir"]
    environment.pop(command.TASK_MARK, None)
    environment.update({"TERM": os.environ["TERM"]} if "TERM" in os.environ else {})
    argv = command.in_apptainer(argv, order.launch, values)
    try:
        os.chdir(cwd)
        os.execvpe(argv[0], argv, environment)
    except OSError as error:
        print(f"ctl: cannot run {argv[0]}: {error.strerror}", file=sys.stderr)
        return 127
