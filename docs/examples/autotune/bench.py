"""A small stand-in for a DeepSpeed training: it reads a ds_config.json, does real work, and reports throughput.

The ranks of a trial meet at its port, as they would for NCCL.
"""

import argparse
import json
import os
import socket
import sys
import time

parser = argparse.ArgumentParser()
parser.add_argument("--deepspeed_config", required=True)
parser.add_argument("--per_device_train_batch_size", type=int, required=True)
parser.add_argument("--steps", type=int, required=True)
args = parser.parse_args()

with open(args.deepspeed_config) as file:
    config = json.load(file)
batch, stage = config["train_micro_batch_size_per_gpu"], config["zero_optimization"]["stage"]
assert batch == args.per_device_train_batch_size and config["zero_optimization"]["overlap_comm"] is False
rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
print(f"rank {rank} of {size} on GPU {os.environ.get('CUDA_VISIBLE_DEVICES')}", file=sys.stderr)
if batch > 16 * (1 + stage):
    sys.exit("CUDA out of memory")  # as a batch too large for this stage would be

start = time.perf_counter()
for _ in range(args.steps):
    sum(number * number for number in range(200 * batch))
    time.sleep(0.01 * (1 + stage))  # the cost of a step, whatever its batch
rate = args.steps * batch / (time.perf_counter() - start)

port = int(os.environ["MASTER_PORT"])
if rank == 0:
    with socket.create_server((os.environ["MASTER_ADDR"], port)) as server:
        rate += sum(float(server.accept()[0].recv(64)) for _ in range(size - 1))
    with open(f"{os.environ['CTL_RUN_DIR']}/metrics.json", "w") as file:
        json.dump({"throughput": rate}, file)
else:
    while (link := socket.socket()).connect_ex((os.environ["MASTER_ADDR"], port)):
        time.sleep(0.05)
    link.sendall(str(rate).encode())
