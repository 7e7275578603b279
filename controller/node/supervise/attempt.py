"""One attempt, from the claim to the end record."""

import contextlib
import os
import re
import time
from typing import Optional

from ...protocol import checkpoints, files, outcomes
from ...protocol.budget import suspect_checkpoint
from ...protocol.codec import encode
from ...protocol.order import Launch
from ...protocol.outcomes import Exit
from ...protocol.placeholders import attempt_values, run_values
from ...protocol.records import ERRORS, Attempt, Outcome
from ...protocol.values import fill
from ..launch import command
from ..launch.agent_group import AgentGroup, fork_agent
from ..launch.channel import Channel, ready
from ..launch.command import TaskPlacement
from . import setup_script
from .allocation import Allocation, JobState
from .assignment import Assignment
from .claim import beating, history
from .liveness import Watchdog
from .setup_script import SetupResult
from .supervisor import Supervisor, say

_TIDY_SECONDS = 30.0


class AttemptRunner:
    def __init__(self, ticket: Assignment, host: Allocation) -> None:
        self._ticket = ticket
        self._host = host
        self._folder = ticket.folder
        self._number = ticket.attempt.number
        self._values = run_values(ticket.launch, ticket.entry, ticket.folder)
        self._supervisor = Supervisor(
            ticket, host, Watchdog(self._signs_of_life, time.monotonic()), self._tidy_now_and_then
        )
        self._found: list[checkpoints.Checkpoint] = []
        self._setup: Optional[AgentGroup] = None
        self._agents: Optional[AgentGroup] = None
        self._problem = ""
        self._next_tidy = time.monotonic() + _TIDY_SECONDS

    def run(self) -> tuple[Attempt, bool]:
        """The end record, and whether the scheduler would take a requeue."""
        try:
            self._perform()
        except (OSError, ValueError) as error:
            self._problem = f"could not start: {error}"
            say(self._problem)
        for agents in filter(None, (self._agents, self._setup)):
            agents.dismiss(20)
        self._supervisor.close()
        with beating(self._folder, self._number):
            superseded = self._folder.is_superseded(self._number)
            job_state = JobState(Outcome.NODE_FAILURE, False) if superseded else self._host.job_state(patient=True)
            ended = self._conclude(job_state or JobState())
            if superseded:  # the other files are the new attempt's now
                files.discard(self._folder.init_file(self._number))
            else:
                ended = self._clean_up(ended)
        return ended, job_state is not None and job_state.may_requeue

    def _perform(self) -> None:
        launch = self._ticket.launch
        effects = self._prepare()
        if launch.setup:
            effects = self._run_setup(effects)
        if self._supervisor.warned or self._supervisor.failure:
            return
        self._agents = self._host.agents(launch, self._values, effects.env, effects.cwd)
        self._start(self._agents, launch, effects)
        self._supervisor.watch(self._agents)

    def _prepare(self) -> SetupResult:
        ticket, launch, folder, values = self._ticket, self._ticket.launch, self._folder, self._values
        folder.collect_init_files()
        os.makedirs(folder.init_dir, exist_ok=True)
        self._found = self._checkpoints()
        earlier = history(folder.attempts(known={self._number}), ticket.entry) if self._found else []
        chosen = checkpoints.choose(self._found, suspect_checkpoint(earlier))
        if chosen:
            ticket.update(checkpoint=chosen.path, checkpoint_time=chosen.time)
        say(f"attempt {self._number} of {folder.id}" + (f", from {chosen.path}" if chosen else ""))
        values.update(attempt_values(folder, self._number, chosen and chosen.path, self._host.address()))
        for name, template in launch.files.items():
            files.write(os.path.join(folder.path, name), command.file_content(name, template, values))
        changes = {**command.attempt_environment(launch, values), **_read_secrets(launch)}
        if launch.python:
            changes.update(CTL_SIGNAL=ticket.policy.signal, CTL_WORK=launch.work)
        return SetupResult(command.apply_changes(self._host.environment(), changes), values["workingDir"])

    def _run_setup(self, effects: SetupResult) -> SetupResult:
        reader, writer = os.pipe()
        os.set_inheritable(writer, True)
        self._setup = AgentGroup(fork_agent(), [TaskPlacement()])
        os.close(writer)
        self._start(self._setup, setup_script.as_launch(self._ticket.launch, writer), effects)
        report = Channel(reader, -1)
        self._supervisor.watch(self._setup, until=report)
        while report.is_open and ready([report], 5):
            if messages := report.receive():
                return setup_script.effects(messages[0])
        if not self._setup.killed:
            self._supervisor.watch(self._setup)
        return effects

    def _start(self, agents: AgentGroup, launch: Launch, effects: SetupResult) -> None:
        whole = not self._host.equips_agents
        base = {} if whole else self._host.environment()
        changes = {
            name: effects.env.get(name) for name in {*base, *effects.env} if base.get(name) != effects.env.get(name)
        }
        policy = self._ticket.policy
        agents.start(
            {
                "launch": encode(launch),
                "policy": encode(policy if agents is self._agents else policy._replace(checkpoint=None, signal="TERM")),
                "values": self._values,
                "root": self._folder.root,
                "cwd": effects.cwd,
                "limits": encode(effects.limits),
                "env": changes,
                "whole_env": whole,
            }
        )

    def _conclude(self, job_state: JobState) -> Attempt:
        policy, failure = self._ticket.policy, self._failure()
        code = failure.code if failure else 0
        facts = outcomes.Facts(
            code=code,
            warned=self._supervisor.warned,
            scheduler=job_state.interruption,
            done_file=os.path.exists(self._in_run_folder(policy.done_when)) if policy.done_when else None,
            out_of_memory=code != 0 and bool(re.search("(?i)oom.kill|out of memory", files.tail(self._own_log()))),
        )
        outcome = outcomes.outcome(facts)
        ended = self._ticket.attempt._replace(outcome=outcome, end_time=time.time(), exit_code=code)
        if outcome not in ERRORS:
            return ended._replace(message=outcomes.explain(outcome, policy))
        rank = failure.rank if failure else 0
        log = self._folder.log(self._number, rank)
        last_line = outcomes.error_line(files.last_lines(log, 100))
        message = outcomes.explain(outcome, policy, failure, self._agents.size if self._agents else 1, last_line)
        rule = outcomes.first_rule(policy.rules, code, files.tail(log) + files.tail(self._own_log()))
        return ended._replace(
            message=message if self._agents or self._problem else f"setup {message}",
            failed_rank=rank,
            failed_node=failure.node if failure else "",
            action=rule.action if rule else "",
            avoid_node=bool(rule and rule.avoid_node),
        )

    def _failure(self) -> Optional[Exit]:
        """None only if every task has said that it exited 0."""
        agents = self._agents
        if self._problem:
            return Exit(0, 1, "", self._problem)
        if self._supervisor.failure:
            return self._supervisor.failure
        if agents and not agents.is_assembled and not self._supervisor.warned:
            return Exit(0, 1, "", "could not start its tasks: " + " ".join(files.last_lines(self._own_log(), 2)))
        complete = agents and 0 < agents.size == len(agents.exits) and all(task.code == 0 for task in agents.exits)
        return None if complete else Exit(0, None, "")

    def _clean_up(self, ended: Attempt) -> Attempt:
        """Nothing here may stand between a finished attempt and its record."""
        with contextlib.suppress(OSError):
            self._folder.collect_init_files()
            named = files.read_json(f"{self._folder.attempt_dir(self._number)}/init-files.json") or {}
            foreign = [path for path in named if not files.remove(path, inside=self._folder.path)]
            ended = ended._replace(foreign_init_files=tuple(foreign))
        rules = self._ticket.policy.checkpoint
        with contextlib.suppress(OSError):
            if rules and rules.path:
                new = [each.time for each in self._checkpoints() if each not in self._found]
                ended = ended._replace(progressed=bool(new), saved_time=max(new, default=None))
                self._tidy(in_use=None if new else ended.checkpoint)
        return ended

    def _tidy_now_and_then(self) -> None:
        if time.monotonic() >= self._next_tidy:
            self._next_tidy = time.monotonic() + _TIDY_SECONDS
            with contextlib.suppress(OSError):
                self._tidy(in_use=self._ticket.attempt.checkpoint)

    def _tidy(self, in_use: Optional[str]) -> None:
        rules = self._ticket.policy.checkpoint
        if rules and rules.keep:
            for path in checkpoints.surplus(self._checkpoints(), rules.keep, self._folder.path, in_use):
                files.remove(path, inside=self._folder.path)

    def _checkpoints(self) -> list[checkpoints.Checkpoint]:
        return checkpoints.find(self._ticket.policy.checkpoint, self._folder.path, self._values)

    def _signs_of_life(self, file: str) -> list[str]:
        ranks = range(max(self._ticket.launch.world_size, self._agents.size if self._agents else 0))
        return [self._in_run_folder(file)] if file else [self._folder.log(self._number, rank) for rank in ranks]

    def _in_run_folder(self, template: str) -> str:
        return files.absolute(fill(template, self._values), self._folder.path)

    def _own_log(self) -> str:
        return self._folder.runner_log(self._number)


def _read_secrets(launch: Launch) -> dict[str, str]:
    secrets = {}
    for name, path in launch.secrets.items():
        try:
            with open(files.absolute(path, launch.project), errors="surrogateescape") as file:
                secrets[name] = file.read().strip()
        except OSError as error:
            raise OSError(f"secret {name}: cannot read {path}: {error.strerror}") from None
    return secrets
