"""A launch script of the usual shape: a Trainer that names its own init file, and hands itself over when warned."""

import argparse
import os
import sys
import time
import uuid
from pathlib import Path

import submitit


def new_init_url(args):
    return (Path(args.folder) / f"{uuid.uuid4().hex}_init").as_uri()


class Trainer:
    def __init__(self, args):
        self.args = args

    def __call__(self):
        job = submitit.JobEnvironment()
        folder = Path(self.args.folder) / job.job_id
        if job.global_rank == 0:
            Path(self.args.dist_url.removeprefix("file://")).touch(exist_ok=False)
            (folder / "checkpoint.pth").write_text("weights")
        print(f"rank {job.global_rank} of {job.num_tasks} resumes from '{os.path.basename(self.args.resume)}'")
        while not os.path.exists(self.args.gate):
            time.sleep(0.1)
        return job.global_rank

    def checkpoint(self):
        self.args.dist_url = new_init_url(self.args)
        return submitit.helpers.DelayedSubmission(Trainer(self.args))


if __name__ == "__main__":
    args = argparse.Namespace(folder=sys.argv[1], gate=sys.argv[2], resume="")
    args.dist_url = new_init_url(args)
    executor = submitit.AutoExecutor(folder=f"{args.folder}/%j", slurm_max_num_timeout=30)
    executor.update_parameters(nodes=2, tasks_per_node=1, gpus_per_node=1, timeout_min=60, mem_gb=0.1, name="detr")
    job = executor.submit(Trainer(args))
    print("submitted", job.job_id, flush=True)
    print(job.results(), job.state, job.task(1).stdout().count("rank 1"))
