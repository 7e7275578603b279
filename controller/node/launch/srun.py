"""The arguments of the sruns that start agents."""

import os
import re
from typing import Optional

from ...protocol.order import Launch
from ...protocol.values import Values, fill
from . import command

_STEP_SHAPE = r"SLURM_(NTASKS|NPROCS|GPUS|MEM_PER|CPUS_PER|TRES_PER|GRES|LABELIO|WAIT).*|SRUN_.*"


def srun_arguments(launch: Launch, values: Values) -> Optional[list[str]]:
    """Return the arguments for the step that runs the tasks, or None where the program runs in the batch step."""
    if launch.launcher == "once" and not launch.uses_pyxis:
        return None
    arguments = ["--kill-on-bad-exit=1", "--wait=0", "--export=ALL"]  # a site's WaitTime would kill the slower ranks
    if launch.launcher == "once":
        arguments += ["--nodes=1", "--ntasks=1", "--ntasks-per-node=1"]
    else:  # spelled out, since the job's own variables are not updated when it is edited in the queue
        each = 1 if launch.launcher == "torchrun" else launch.tasks_per_node
        is_shaped = any(re.match(r"-[nN]|--(ntasks|nodes)", argument) for argument in launch.srun_args)
        if launch.is_counted and not is_shaped:
            arguments += [f"--nodes={launch.nodes}", f"--ntasks={launch.nodes * each}", f"--ntasks-per-node={each}"]
    if launch.launcher == "torchrun" and not launch.cpus_per_task:
        arguments.append("--whole")
    if launch.cpus_per_task:  # not inherited on 22.05 and 23.02
        workers = launch.tasks_per_node if launch.launcher == "torchrun" else 1
        arguments.append(f"--cpus-per-task={launch.cpus_per_task * workers}")
    arguments += [fill(argument, values) for argument in launch.srun_args]
    if launch.container and launch.uses_pyxis:  # with no name, since Pyxis leaves a named container on the node's disk
        arguments += [
            f"--container-image={fill(launch.container.image, values)}",
            f"--container-mounts={','.join(command.mounts(launch, values))}",
            f"--container-workdir={values['workingDir']}",
        ]
    return arguments


def overlapping_step(nodes: int, *arguments: str) -> tuple[list[str], dict[str, str]]:
    """Return the srun and the environment of a step with one task a node, which takes nothing from other steps."""
    shape = [f"--nodes={nodes}", f"--ntasks={nodes}", "--overlap", "--mem=0", "--mpi=none", "--wait=0", "--export=ALL"]
    env = {name: value for name, value in os.environ.items() if not re.fullmatch(_STEP_SHAPE, name)}
    return ["srun", *shape, *arguments], env
