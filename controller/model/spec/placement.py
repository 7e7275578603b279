"""The blocks of a Job's spec that say where it runs."""

from typing import Any

from controller.model.spec import kinds as k
from controller.model.spec.fields import Block, Field

_MAIL_EVENT = k.one_of(
    "BEGIN", "END", "FAIL", "REQUEUE", "ALL", "TIME_LIMIT", "TIME_LIMIT_90", "TIME_LIMIT_80", "TIME_LIMIT_50"
)


class Resources(Block):
    nodes = Field(k.NODES, "How many nodes. `{min: 2, max: 4}` takes as many as Slurm can give at each start.")
    tasks_per_node = Field(k.COUNT, "Tasks on each node. Default under `srun` and `torchrun`: one for each GPU.")
    gpus_per_node = Field(k.COUNT_FROM_ZERO, "GPUs on each node.")
    gpu_type = Field(k.TEXT, "Such as `a100`.")
    cpus_per_task = Field(k.COUNT, "CPUs for each task. Under `torchrun`, for each worker.")
    time = Field(k.TIME_LIMIT, "The limit for one attempt: `90m`, `2d12h`, `12:00:00`, `3-00:00:00` or bare minutes.")
    min_time = Field(
        k.TIME_LIMIT, "Take a slot as short as this if it starts sooner. The warning follows what is granted."
    )
    memory = Field(k.optional(k.NODE_MEMORY), "On each node, such as `360G`, or `all`.", group="memory")
    memory_per_gpu = Field(k.MEMORY, "Instead of `memory`.", group="memory")
    memory_per_cpu = Field(k.MEMORY, "Instead of `memory`.", group="memory")

    @property
    def memory_fields(self) -> list[Field[Any]]:
        """The kinds of memory request that are given, of which there may be only one."""
        return [field for field in self.fields().values() if field.group == "memory" and self.gives(field)]


class Mail(Block):
    user = Field(k.TEXT, "The address. Default: Slurm's.")
    on = Field(k.one_or_more(_MAIL_EVENT), "Slurm's mail types. Default: `[END, FAIL]`.", default=["END", "FAIL"])


class Slurm(Block):
    partition = Field(k.NAMES, "One or several.")
    account = Field(k.TEXT, "The account to charge.")
    qos = Field(k.TEXT, "The quality of service.")
    constraint = Field(k.TEXT, "Node features, such as `volta32gb`.")
    reservation = Field(k.TEXT, "A reservation to run in.")
    exclude = Field(k.NAMES, "Nodes to keep off.")
    exclusive = Field(k.FLAG, "Share the nodes with no other job.")
    comment = Field(k.TEXT, "Slurm's comment. ctl keeps nothing of its own there.")
    mail = Field(k.block(Mail), "Mail from Slurm.")
    network = Field(k.TEXT, "Such as `sharp`.")
    segment = Field(
        k.SEGMENT,
        "Needs Slurm 24.05. `auto`, for more than 18 nodes of 4 GPUs, takes the largest divisor of `nodes` up to 18.",
    )
    gpu_option = Field(
        k.one_of("gpus-per-node", "gres"),
        "Ask with `gpus-per-node` (the default), which a script's own sruns inherit, or with `gres`, which they do "
        "not.",
        default="gpus-per-node",
    )
    mpi = Field(k.TEXT, "srun's `--mpi`, such as `pmix`.")
    sbatch_args = Field(k.one_or_more(k.TEXT), "More arguments for sbatch, such as `[--nice=10]`.")
    srun_args = Field(k.one_or_more(k.TEXT), "More arguments for the srun that ctl starts.")


class Numa(Block):
    tasks_per_domain = Field(
        k.POSITIVE, "numactl binds each task's CPUs and memory to node `localRank // this`.", required=True
    )


class Secret(Block):
    file = Field(k.TEXT, "The file that holds the value.", required=True)
