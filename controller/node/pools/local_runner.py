"""The runner of one job of the local back end. Each of the nodes that it asks for is this machine."""

import json
import os

from ...protocol.order import read_order
from ..launch import network
from ..supervise.allocation import Allocation, NodeShare
from ..supervise.runner import run

GRANT = "CTL_LOCAL_GRANT"  # the variable in which the dispatcher says which job this is, and which GPUs it has


def main(order_path: str) -> int:
    job, task, restarts, gpus = json.loads(os.environ.pop(GRANT))
    order = read_order(order_path)
    nodes, each = (order.launch.nodes, order.launch.gpus_per_node) if order else (1, 0)
    shares = [gpus and ",".join(gpus.split(",")[node * each : (node + 1) * each]) for node in range(nodes)]
    return run(order_path, Allocation(job, task, restarts, [NodeShare(0, network.hostname(), each) for each in shares]))
