"""The local back end's dispatcher. It is started when there is work, outlives ctl, and exits when there is none."""

import json
import os
import signal
import subprocess

from ...protocol import procfs
from ...protocol.order import read_order
from ...protocol.records import EXIT_BROKEN, EXIT_DONE
from ...protocol.shared_dir import SharedDir, post_note, read_environment
from ...protocol.slots import Slots
from ...protocol.spool import Spool, job_id, task_of
from ..launch import network, processes
from ..launch.channel import Signals, ready
from ..launch.output import open_log
from .dispatcher import Dispatcher, Key, Start
from .local_runner import GRANT


def main(path: str, cpus: str, gpus: str) -> int:
    spool, signals = Spool(path), Signals()
    devices = [name for name in gpus.split(",") if name]
    capacity = Slots(0, int(cpus), tuple(map(str, range(len(devices)))))
    # A ticket may arrive between our last look and the release of the lock, when its sender still sees us here.
    while (lock := spool.try_lock()) is not None:
        stopped = _serve(Dispatcher(spool, network.hostname(), [network.hostname()], [capacity]), signals, gpus)
        os.close(lock)
        if stopped or not spool.tickets("submitted"):
            break
    return EXIT_DONE


def _serve(dispatcher: Dispatcher, signals: Signals, devices: str) -> bool:
    """Dispatch jobs until none is left.

    Returns whether a signal ended it. The jobs go on, and the next dispatcher finds them in the table.
    """
    children: dict[Key, subprocess.Popen[bytes]] = {}
    while True:
        for key in dispatcher.take_tickets():
            processes.send([dispatcher.running[key].pid], signal.SIGTERM)
        ended = _ended(dispatcher, children)
        for key, code in ended.items():
            dispatcher.ended(key, code)
        for start in list(dispatcher.starts()):
            _start(dispatcher, start, children, devices)
        stopped = bool(signals.warnings())
        inboxes = {SharedDir.of_order(dispatcher.table.batches[token].order).inbox for token, _ in ended}
        dispatcher.publish(now=stopped or dispatcher.is_idle)
        for inbox in inboxes:
            post_note(inbox, "wake")
        if stopped or dispatcher.is_idle:
            return stopped
        ready([signals], 0.2)


def _ended(dispatcher: Dispatcher, children: "dict[Key, subprocess.Popen[bytes]]") -> dict[Key, int]:
    ended = {}
    for key, job in dispatcher.running.items():
        if key not in children:  # an earlier dispatcher's, whose exit code went with it
            if not procfs.is_alive(job.pid, job.pid_started):
                ended[key] = EXIT_BROKEN
        elif (code := children[key].poll()) is not None:
            ended[key] = code if code >= 0 else 128 - code
            del children[key]
    return ended


def _start(dispatcher: Dispatcher, start: Start, children: "dict[Key, subprocess.Popen[bytes]]", devices: str) -> None:
    batch, task, job = start
    key, shared_dir = (batch.token, task), SharedDir.of_order(batch.order)
    gpus = ",".join(job.slots[0].gpus) if dispatcher.table.capacity[0].gpus else None
    grant = [job_id(batch, task), task_of(batch, task), job.restarts, gpus]
    try:
        order = read_order(batch.order)
        env = {**(read_environment(order.environment) if order else {}), GRANT: json.dumps(grant)}
        env.update({"CUDA_VISIBLE_DEVICES": devices} if devices else {})  # from which the agent takes the job's slots
        with open(open_log(shared_dir.output(batch.token)), "wb") as output:
            argv = ["/bin/bash", "-c", batch.script]
            child = subprocess.Popen(argv, env=env, stdout=output, stderr=output, start_new_session=True)
    except OSError:
        dispatcher.ended(key, EXIT_BROKEN)
        return
    children[key] = child
    dispatcher.started(key, job._replace(pid=child.pid, pid_started=procfs.start_time(child.pid)))
