"""A Trainer in the style that submitit launchers use. It knows nothing of ctl."""

import json
import os
import time
import uuid
from pathlib import Path

import submitit


class Trainer:
    def __init__(self, args):
        self.args = args
        self.step = 0

    def __call__(self):
        import torch
        import torch.distributed as dist

        job = submitit.JobEnvironment()
        self.out = Path(self.args.output_dir.replace("%j", job.job_id))
        self.out.mkdir(parents=True, exist_ok=True)
        dist.init_process_group("gloo", init_method=self.args.dist_url, rank=job.global_rank, world_size=job.num_tasks)
        if self.args.resume:
            self.step = json.loads(Path(self.args.resume).read_text())["step"]
        print(f"rank {job.global_rank} of {job.num_tasks} on {job.hostnames}", flush=True)
        while self.step < self.args.steps:
            dist.all_reduce(torch.ones(1))
            self.step += 1
            print(f"step {self.step}", flush=True)
            time.sleep(0.1)

    def checkpoint(self):
        self.args.resume = str(self.out / "checkpoint.json")
        Path(self.args.resume).write_text(json.dumps({"step": self.step}))
        self.args.dist_url = (self.out / f"{uuid.uuid4().hex}_init").as_uri()
        print(f"checkpoint() in process {os.getpid()}", flush=True)
        return submitit.helpers.DelayedSubmission(type(self)(self.args))
