"""What squeue, sacct and sbatch print, and the lists of array tasks that Slurm reads and writes."""

import functools
import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence

from controller.model.queue import UNLISTED, QueueEntry, array_id, token_in

# A field without its colon would be cut at 20 characters. The name is last, since it can hold anything.
SQUEUE_FORMAT = "ArrayJobID:|,ArrayTaskID:|,State:|,RestartCnt:|,exit_code:|,StartTime:|,NodeList:|,Reason:|,Name:|"
SACCT_FORMAT = "JobID,State,ExitCode,ElapsedRaw,NodeList,JobName"

_NAME = r"[a-z0-9-]+\.[0-9a-f]{14}"
_SQUEUE_ROW = re.compile(
    rf"^(\d+)\|([^|\n]*)\|([A-Z_]+)\|(\d+)\|([\d:]+)\|([^|\n]*)\|([^|\n]*)\|([^|\n]*)\|({_NAME})\|$", re.M | re.A
)
_SACCT_ROW = re.compile(
    rf"^(\d+)(?:_\[?([^|\]\n]*)\]?)?\|([A-Z_]+)([^|\n]*)\|(\d+:\d+)\|(\d+)\|([^|\n]*)\|({_NAME})$", re.M | re.A
)


def is_ours(name: str) -> bool:
    return re.fullmatch(_NAME, name) is not None


@functools.lru_cache(maxsize=1)  # the answer is often the same as the last
def parse_squeue(output: str) -> list[QueueEntry]:
    queue_entries = []
    for job_id, tasks, state, restarts, code, start, nodes, reason, name in _SQUEUE_ROW.findall(output):
        begins = float(start) if start.isdecimal() else None
        job = QueueEntry(
            token_in(name),
            None,
            job_id,
            state,
            plain_reason(state, reason),
            int(restarts),
            nodes,
            exit_code(code),
            begins,
        )
        queue_entries += each_task(job, "" if tasks == "N/A" else tasks)
    return queue_entries


def parse_sacct(output: str, uid: int) -> list[QueueEntry]:
    """Return each job's last row. Every requeue has left a row before it."""
    last: dict[tuple[str, str], QueueEntry] = {}
    for job_id, tasks, state, by, code, elapsed, nodes, name in _SACCT_ROW.findall(output):
        hosts = "" if nodes == "None assigned" else nodes
        if uid and (state, by, elapsed) == ("CANCELLED", " by 0", "0") and hosts:
            state = "BOOT_FAIL"  # Slurm itself, after a prolog or a launch that failed
        for job in each_task(QueueEntry(token_in(name), None, job_id, state, "", 0, hosts, exit_code(code)), tasks):
            earlier = last.get((job.token, job.job_id))
            if earlier is None or not tasks.strip("0123456789"):  # a range is what is left over, not a new start
                restarts = earlier.restarts + (earlier.state != "PENDING") if earlier else 0
                last[job.token, job.job_id] = job._replace(restarts=restarts)
    return list(last.values())


def parse_job_id(output: str) -> str:
    """Return the id that sbatch printed. A site's banner may come first, and `;cluster` after."""
    found = re.findall(r"^(?:Submitted batch job )?(\d+)(?:;\S+| on cluster \S+)?\s*$", output, re.M)
    return found[-1] if found else ""


def plain_reason(state: str, reason: str) -> str:
    return reason if state == "PENDING" and reason != "None" else ""


def exit_code(field: str) -> int:
    """Return the exit code in a field that is `code:signal`, or on 22.05 a raw wait status."""
    code, colon, signal = field.partition(":")
    number, killer = (int(code or 0), int(signal or 0)) if colon else (int(code) >> 8 & 0xFF, int(code) & 0x7F)
    return 128 + killer if killer else number


def each_task(job: QueueEntry, tasks: str) -> list[QueueEntry]:
    if not tasks:
        return [job]
    token, _, array, *rest = job
    return [QueueEntry(token, task, f"{array}_{task}", *rest) for task in expand_tasks(tasks)]  # type: ignore[arg-type]


def expand_tasks(tasks: str) -> Iterator[int]:
    """Yield the indexes in a list like `0-9:2,15%4`.

    A list that Slurm has cut short with dots yields UNLISTED for the rest.
    """
    listed, cut, _ = tasks.partition("%")[0].partition("...")
    spans = listed.split(",")
    for span in spans[:-1] if cut else spans:
        if match := re.fullmatch(r"(\d{1,7})(?:-(\d{1,7})(?::([1-9]\d*))?)?", span, re.A):
            yield from range(int(match[1]), int(match[2] or match[1]) + 1, int(match[3] or 1))
    if cut:
        yield UNLISTED


def parse_throttles(listing: str) -> set[int]:
    """Return the throttles in squeue's lists of array tasks, such as `5-8%4`. Of a list without one, it is 0."""
    return {int(line.partition("%")[2] or 0) for line in listing.split()}


def cancel_targets(jobs: Sequence[QueueEntry], queue: Sequence[QueueEntry]) -> list[str]:
    """Return as few ids as will do: 10,000 tasks go in a moment by their array's id, and in minutes one by one."""
    live = Counter(array_id(each.job_id) for each in queue if each.is_live)
    partly_seen = {array_id(each.job_id) for each in queue if each.task == UNLISTED}
    arrays: dict[str, set[int]] = {}
    for job in jobs:
        if job.task is not None:
            arrays.setdefault(array_id(job.job_id), set()).add(job.task)
    targets = [job.job_id for job in jobs if job.task is None]
    for array, tasks in arrays.items():
        whole = len(tasks) == live[array] and array not in partly_seen
        targets.append(array if whole else f"{array}_[{_spans(sorted(tasks))}]")
    return targets


def _spans(tasks: list[int]) -> str:
    runs = ([task for _, task in run] for _, run in itertools.groupby(enumerate(tasks), lambda pair: pair[1] - pair[0]))
    return ",".join(str(run[0]) if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs)
