"""One attempt, from the claim to the content of its end record."""

import contextlib
import os
import re
from typing import Optional

from ...protocol import files, outcomes
from ...protocol.budget import suspect_checkpoint
from ...protocol.checkpoints import Checkpoint, Checkpoints
from ...protocol.metrics import summary
from ...protocol.order import Launch, Policy
from ...protocol.outcomes import Exit
from ...protocol.placeholders import attempt_values, run_values
from ...protocol.records import ERRORS, Attempt, Outcome
from ...protocol.timing import LEASE_SECONDS
from ...protocol.values import fill
from ..launch import command, network
from ..launch.agent_group import AgentGroup, fork_agent
from ..launch.channel import Channel, ready
from ..launch.messages import Start, TaskPlacement
from . import setup_script
from .allocation import Allocation, JobState
from .assignment import Assignment, say
from .claim import history
from .setup_script import SetupResult
from .supervisor import Supervisor
from .watcher import Watcher

_MOST_RECORDED_METRICS = 50
_OUT_OF_MEMORY = re.compile("oom.kill|out of memory", re.IGNORECASE)


class AttemptRunner:
    def __init__(self, assignment: Assignment, allocation: Allocation) -> None:
        self._assignment = assignment
        self._allocation = allocation
        self._launch, self._folder, self._number = assignment.launch, assignment.folder, assignment.attempt.number
        first_job_id = assignment.entry.first_job_id or next(iter(assignment.earlier), assignment.attempt).job_id
        self._values = run_values(self._launch, assignment.entry._replace(first_job_id=first_job_id), self._folder)
        self._watcher = Watcher(assignment, self._values)
        self._supervisor = Supervisor(assignment, allocation, self._watcher)
        self._newest: Optional[Checkpoint] = None  # when the attempt began
        self._tasks: Optional[AgentGroup] = None
        self._problem = ""

    def run(self) -> tuple[Attempt, bool]:
        """Return the end record, and whether the scheduler would take a requeue."""
        try:
            self._run_programs()
        except (OSError, ValueError, KeyError) as error:
            self._problem = f"could not start: {error}"
            say(self._problem)
        for group in reversed(self._watcher.groups):
            group.dismiss(2 if self._supervisor.silent_node else LEASE_SECONDS)
            group.wait_out_lease()
        self._supervisor.close()
        self._watcher.stop()
        self._assignment.reread()
        if self._folder.is_superseded(self._number):  # the other files are the new attempt's now
            files.discard(self._folder.init_file(self._number))
            return self._conclude(JobState(Outcome.NODE_FAILURE)), False
        state = self._allocation.job_state(patient=True)
        if self._failure():  # a restart in place needs to know how much time is left
            self._allocation.learn_limit()
        return self._clean_up(self._conclude(state or JobState())), state is not None and state.may_requeue

    def _run_programs(self) -> None:
        launch, supervisor = self._launch, self._supervisor
        prepared = self._prepare()
        if launch.setup:
            prepared = self._run_setup(prepared)
        if supervisor.warned or supervisor.failure or self._watcher.is_superseded:
            return
        self._tasks = self._allocation.agents(launch, self._values, prepared.env, prepared.cwd)
        self._start(self._tasks, launch, prepared)
        supervisor.watch(self._tasks)
        if launch.teardown and self._failure() is None and not supervisor.warned:
            teardown = AgentGroup(fork_agent(), [TaskPlacement()])
            self._start(teardown, setup_script.as_launch(launch, launch.teardown), prepared)
            supervisor.watch(teardown)

    def _prepare(self) -> SetupResult:
        assignment, launch, folder, values = self._assignment, self._launch, self._folder, self._values
        folder.collect_init_files()
        os.makedirs(folder.init_dir, exist_ok=True)
        self._keep_code_changes()
        found = self._checkpoints()
        self._newest = found.newest()
        if chosen := found.newest(suspect_checkpoint(history(assignment.earlier, assignment.entry))):
            assignment.update(checkpoint=chosen.path, checkpoint_time=chosen.time)
        elif launch.first_checkpoint:
            assignment.update(checkpoint=files.absolute(fill(launch.first_checkpoint, values), values["workingDir"]))
        if checkpoint := assignment.attempt.checkpoint:
            if not chosen and not files.exists(checkpoint):
                raise OSError(f"checkpoint.from: {checkpoint} does not exist")
            assignment.publish()
        say(f"attempt {self._number} of {folder.id}" + (f", from {checkpoint}" if checkpoint else ""))
        values.update(attempt_values(folder, assignment.attempt, self._allocation.address()))
        self._write_files()
        if script := command.script_file(launch, values):
            files.write(*script, mode=0o777)
        self._watcher.check()
        # Without this, Python holds its output back from `logs -f` and from `liveness`.
        inherited = {"PYTHONUNBUFFERED": "1", **self._allocation.environment()}
        return SetupResult(command.apply_changes(inherited, self._own_variables()), values["workingDir"], launch.limits)

    def _own_variables(self) -> command.Changes:
        """Return the variables that ctl and the spec set, as against those that the run inherits."""
        launch, values = self._launch, self._values
        variables = self._allocation.job_variables(launch, values)
        if launch.python:
            variables.update(CTL_SIGNAL=self._assignment.policy.signal, CTL_WORK=launch.work)
        return {**variables, **command.attempt_environment(launch, values), **_read_secrets(launch)}

    def _write_files(self) -> None:
        for name, template in self._launch.files.items():
            files.write(os.path.join(self._folder.path, name), command.file_content(name, template, self._values))

    def _keep_code_changes(self) -> None:
        """Copy the snapshot's uncommitted changes into the run folder, which outlasts the snapshot."""
        archive = self._launch.code_changes
        if archive and not files.exists(kept := f"{self._folder.code_dir}/{os.path.basename(archive)}"):
            os.makedirs(self._folder.code_dir, exist_ok=True)
            try:
                os.link(archive, kept)
            except OSError:
                files.write(kept, files.read(archive) or b"")

    def _run_setup(self, prepared: SetupResult) -> SetupResult:
        reader, writer = os.pipe()
        os.set_inheritable(writer, True)
        setup = AgentGroup(fork_agent(), [TaskPlacement()])
        os.close(writer)
        self._start(setup, setup_script.as_launch(self._launch, self._launch.setup, writer), prepared)
        report = Channel(reader, -1)
        self._supervisor.watch(setup, until=report)
        while report.is_open and not setup.killed and ready([report], 5):
            if messages := report.receive():
                return setup_script.result(messages[0], prepared)
        self._supervisor.watch(setup)
        return prepared

    def _start(self, group: AgentGroup, launch: Launch, prepared: SetupResult) -> None:
        is_program = group is self._tasks
        in_pool = is_program and self._allocation.is_pool
        base = self._allocation.agents_environment() if is_program else dict(os.environ)
        changes = {
            name: prepared.env.get(name) for name in {*base, *prepared.env} if base.get(name) != prepared.env.get(name)
        }
        if launch.uses_pyxis:  # Pyxis lets the image's values win over inherited ones, and only ours should win over it
            changes = {name: prepared.env.get(name) for name in ("PYTHONUNBUFFERED", *self._own_variables())}

        def compose(first_host: str, port: int) -> Start:
            if first_host != network.hostname() and not in_pool:  # Slurm has put rank 0 on another node than ours
                before = self._own_variables()
                self._values.update(masterAddr=first_host, masterPort=port)
                changes.update({name: value for name, value in self._own_variables().items() if value != before[name]})
                self._write_files()
            policy = self._assignment.policy if is_program else Policy()
            small = launch._replace(what_ran={})
            return Start(
                small, policy, self._values, self._folder.root, prepared.cwd, prepared.limits, changes, in_pool
            )

        self._watcher.groups.append(group)
        group.renew(self._watcher.lease_end)
        group.start(compose)

    def _conclude(self, state: JobState) -> Attempt:
        assignment, supervisor, failure = self._assignment, self._supervisor, self._failure()
        policy, code = assignment.policy, failure.code if failure else 0
        own_log = files.tail(self._own_log()) if code != 0 else ""
        facts = outcomes.Facts(
            code=code,
            warned=supervisor.warned,
            scheduler=state.interruption,
            done_file=self._has_done_file() if policy.done_when else None,
            out_of_memory=bool(
                _OUT_OF_MEMORY.search(own_log) or (code and self._tasks and self._tasks.ran_out_of_memory)
            ),
            silent_node=supervisor.silent_node,
            we_cancelled=assignment.entry.cancelled,
        )
        outcome = outcomes.outcome(facts)
        usage = self._tasks.usage if self._tasks else None
        ended = assignment.attempt._replace(outcome=outcome, end_time=assignment.now(), exit_code=code, usage=usage)
        if outcome is Outcome.NODE_FAILURE and (node := supervisor.silent_node):
            return ended._replace(message=f"node {node} stopped answering", failed_node=node, avoid_node=True)
        if outcome not in ERRORS:
            return ended._replace(message=outcomes.explain(outcome, policy))
        rank = failure.rank if failure else 0
        log = self._folder.log(self._number, rank)
        last_line = outcomes.error_line(files.last_lines(log, 100))
        message = outcomes.explain(outcome, policy, failure, self._tasks.size if self._tasks else 1, last_line)
        rule = outcomes.first_rule(policy.rules, code, files.tail(log) + own_log)
        return ended._replace(
            message=message if self._tasks or self._problem else f"setup {message}",
            failed_rank=rank,
            failed_node=failure.node if failure else "",
            action=rule.action if rule else "",
            avoid_node=bool(rule and rule.avoid_node),
        )

    def _has_done_file(self) -> bool:
        """Return whether the `doneWhen` file exists, and is not one with which the run has succeeded before."""
        done = files.stamp(files.absolute(fill(self._assignment.policy.done_when, self._values), self._folder.path))
        successes = (each.number for each in self._assignment.earlier if each.outcome is Outcome.SUCCEEDED)
        return done is not None and all(done.time > self._folder.record_time(number, end=True) for number in successes)

    def _failure(self) -> Optional[Exit]:
        """Return the first task that failed, or None if every one has said that it exited 0."""
        tasks = self._tasks
        if self._problem:
            return Exit(0, 1, "", self._problem)
        if self._supervisor.failure:
            return self._supervisor.failure
        if tasks and not tasks.is_assembled and not self._supervisor.warned:
            return Exit(0, 1, "", "could not start its tasks: " + " ".join(files.last_lines(self._own_log(), 2)))
        complete = tasks and 0 < tasks.size == len(tasks.exits) and all(task.code == 0 for task in tasks.exits)
        return None if complete else Exit(0, None, "")

    def _clean_up(self, ended: Attempt) -> Attempt:
        """Remove init files and old checkpoints, and note the progress. No failure here may cost the end record."""
        folder, policy = self._folder, self._assignment.policy
        with contextlib.suppress(OSError):
            folder.collect_init_files()
            told = files.read_json(f"{folder.attempt_dir(self._number)}/task.json") if self._launch.python else None
            foreign = [path for path in (told or {}).get("initFiles", ()) if not files.remove(path, inside=folder.path)]
            self._assignment.update(warnings=(*ended.warnings, *(told or {}).get("warnings", ())))
            ended = ended._replace(foreign_init_files=tuple(foreign))
        with contextlib.suppress(OSError):
            if policy.checkpoint and policy.checkpoint.path:
                newest = self._checkpoints().newest()
                progressed = newest is not None and newest != self._newest
                ended = ended._replace(progressed=progressed, saved_time=newest.time if newest and progressed else None)
                self._watcher.tidy(in_use=not progressed)
        with contextlib.suppress(OSError, ValueError):
            read = summary.update(folder, policy.metrics, self._number, is_final=True)
            ended = ended._replace(metrics=dict(list(read.numbers.items())[:_MOST_RECORDED_METRICS]), step=read.step)
        return ended._replace(warnings=self._assignment.attempt.warnings)

    def _checkpoints(self) -> Checkpoints:
        return Checkpoints(self._assignment.policy.checkpoint, self._folder, self._values)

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
