"""Data-parallel training over gloo, which ends with the same weights however often it is interrupted."""

import argparse
import os
import signal
import time

import torch
import torch.distributed as dist

parser = argparse.ArgumentParser()
parser.add_argument("--init", default="env://")
parser.add_argument("--out", required=True)
parser.add_argument("--steps", type=int, default=300)
parser.add_argument("--pace", type=float, default=0.1, help="seconds a step takes, standing in for a larger model")
parser.add_argument("--save-seconds", type=float, default=0, help="likewise, for a checkpoint")
parser.add_argument("--resume")
args = parser.parse_args()

warned = []
signal.signal(signal.SIGTERM, lambda *_: warned.append(True))

rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
dist.init_process_group("gloo", init_method=args.init, rank=rank, world_size=size)
torch.set_num_threads(1)
torch.manual_seed(0)
net = torch.nn.Sequential(torch.nn.Linear(16, 32), torch.nn.Tanh(), torch.nn.Linear(32, 1))
optimizer = torch.optim.SGD(net.parameters(), lr=0.01, momentum=0.9)
step = 0
if args.resume:
    saved = torch.load(args.resume)
    net.load_state_dict(saved["net"])
    optimizer.load_state_dict(saved["optimizer"])
    step = saved["step"]
model = torch.nn.parallel.DistributedDataParallel(net)


def save(name):
    if rank == 0:
        time.sleep(args.save_seconds if name != "final.pt" else 0)
        torch.save(
            {"net": net.state_dict(), "optimizer": optimizer.state_dict(), "step": step}, f"{args.out}/partial.tmp"
        )
        os.replace(f"{args.out}/partial.tmp", f"{args.out}/{name}")


while step < args.steps:
    # Each batch follows from its step, so a resumed run sees the same data.
    batch = torch.randn(64, 16, generator=torch.Generator().manual_seed(step * size + rank))
    loss = (model(batch) - batch.sum(1, keepdim=True).sin()).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    step += 1
    print(f"step {step}: loss {loss.item():.4f}", flush=True)
    time.sleep(args.pace)

    # The warning reaches the ranks at different moments, so they agree on the step at which to stop.
    stop = torch.tensor(len(warned))
    dist.all_reduce(stop, dist.ReduceOp.MAX)
    if stop:
        save(f"checkpoint-{step}.pt")
        break
else:
    save("final.pt")
dist.destroy_process_group()
