"""`ctl exec`, `top` and `stacks`: running node/inspection.py beside a live attempt."""

import glob
import json
import os
import re
import subprocess
from collections.abc import Iterable, Sequence

from controller.backends.script import install_runner, start_script
from controller.model.errors import CtlError
from controller.model.run import Run
from controller.protocol import files
from controller.protocol.codec import Doc
from controller.reconcile.orders import PY_SPY

_PATIENCE = 120
_ENCLOSING_JOB = re.compile(r"SLURM_(?!CONF).*|SRUN_.*|SLURMD_.*")


class Inspector:
    def __init__(self, run: Run) -> None:
        numbers = run.folder.attempt_numbers()  # the folder knows of a new attempt before the store does
        attempt = run.folder.attempt(numbers[-1]) if numbers else None
        if attempt is None or attempt.outcome or not run.submission:
            raise CtlError(f"job/{run.job} is not running: it is {run.phase}")
        if not attempt.uuid:
            raise CtlError(
                f"job/{run.job} was started by an earlier ctl; ctl requeue {run.job} starts it with this one"
            )
        if not attempt.allocation and attempt.nodes[0].partition(".")[0] != os.uname().nodename.partition(".")[0]:
            raise CtlError(f"job/{run.job} runs on {attempt.nodes[0]}; run this there")
        self._run, self._attempt = run, attempt
        self._environment = {name: value for name, value in os.environ.items() if not _ENCLOSING_JOB.fullmatch(name)}
        if (target := run.definition.target).kind == "slurm" and target.address:
            self._environment["SLURM_CONF"] = target.address

    def execute(self, command: Sequence[str], node: str, *, terminal: bool) -> int:
        """Run a command as the attempt's tasks are run, on a node given by its name or number.

        Returns its exit code.
        """
        nodes = self._attempt.nodes
        chosen = node if node in nodes else nodes[int(node)] if node.isdecimal() and int(node) < len(nodes) else ""
        if not chosen:
            raise CtlError(f"job/{self._run.job} has no node {node}; its nodes are {', '.join(nodes)}, from 0")
        options = ["--pty"] if terminal else []

        code = subprocess.call(self._argv("exec", command, [chosen], options), env=self._environment)
        return code if code >= 0 else 128 - code

    def usage(self) -> list[Doc]:
        """Return what each rank uses now."""
        return self._ask("top")

    def stacks(self) -> dict[str, list[str]]:
        return _grouped((row["rank"], row["stack"]) for row in self._ask("stacks", PY_SPY))

    def _ask(self, action: str, *arguments: str) -> list[Doc]:
        argv = self._argv(action, arguments, list(dict.fromkeys(self._attempt.nodes)), [])
        try:
            done = subprocess.run(
                argv, env=self._environment, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=_PATIENCE
            )
        except subprocess.TimeoutExpired:
            raise CtlError(f"the nodes of job/{self._run.job} gave no answer in {_PATIENCE}s") from None
        if done.returncode:
            raise CtlError(f"cannot look inside job/{self._run.job}: {done.stderr.strip()[-300:]}")
        rows = [json.loads(line) for line in done.stdout.splitlines() if line.startswith("{")]
        return sorted(rows, key=lambda row: (len(row["rank"]), row["rank"]))

    def _argv(self, action: str, arguments: Sequence[str], nodes: list[str], options: list[str]) -> list[str]:
        attempt, shared_dir = self._attempt, self._run.context.shared_dir
        words = (action, shared_dir.order(attempt.token), self._run.id, str(attempt.number), *arguments)
        shell = ["/bin/bash", "-c", start_script(install_runner(shared_dir.path), "inspect", *words)]
        if not attempt.allocation:
            return shell
        where = [f"--jobid={attempt.allocation}", f"--nodelist={','.join(nodes)}", f"--nodes={len(nodes)}"]
        shape = [f"--ntasks={len(nodes)}", "--ntasks-per-node=1", "--overlap", "--whole", "--mem=0", "--mpi=none"]
        return ["srun", *where, *shape, "--quiet", "--chdir=/", f"--job-name=ctl-{action}", *options, *shell]


def saved_stacks(run: Run) -> dict[str, list[str]]:
    """Return the stacks that were saved when the run last hung, if it ever did."""
    for attempt in reversed(run.attempts):
        if paths := list(files.matches(f"{glob.escape(run.folder.stacks_log(attempt.number))}.rank-*")):
            return _grouped((path.rpartition("-")[2], files.tail(path)) for path in paths)
    return {}


def _grouped(stacks: Iterable[tuple[str, str]]) -> dict[str, list[str]]:
    """Return each distinct stack, with the ranks that are in it. The rarest, often the culprit, is first."""
    ranks: dict[str, list[str]] = {}
    for rank, stack in sorted(stacks, key=lambda each: (len(each[0]), each[0])):
        ranks.setdefault(stack, []).append(rank)
    return dict(sorted(ranks.items(), key=lambda item: len(item[1])))
