"""The runner of one Slurm job, which is what its batch script starts."""

from .runner import run
from .slurm_allocation import SlurmAllocation


def main(order_path: str) -> int:
    return run(order_path, SlurmAllocation())
