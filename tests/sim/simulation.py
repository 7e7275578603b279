"""The real planner, store and pass, against a simulated cluster and clock. Everything follows from the seed."""

import asyncio
import contextlib
import functools
import glob
import os
import random
import shutil
import sqlite3
import tempfile
from collections import Counter

from controller.model.definition import RunContext, Target, define
from controller.model.errors import LeaseLost
from controller.model.spec.job import JobSpec
from controller.model.spec.sweep import SweepSpec
from controller.model.sweep import Sweep
from controller.plan import edits
from controller.plan.edits import DesiredJob
from controller.protocol import files
from controller.protocol.phases import OVER, Phase
from controller.protocol.records import Outcome
from controller.reconcile import submit, what_ran
from controller.reconcile.admit import admit, record_aliases
from controller.reconcile.cache import Cache
from controller.reconcile.passes import Pass
from controller.reconcile.pipeline import Pipeline
from controller.reconcile.world import World
from controller.store.database import Database
from controller.store.lease import Lease
from controller.store.locks import Holder
from controller.store.store import Store
from controller.store.workspace import Workspace
from tests.sim.cluster import MIN_JOB_AGE, Backend, Cluster

STEPS = 30
SLURM = Target("slurm")
PATIENT = {"errors": "unlimited", "nodeFailures": "unlimited", "timeouts": "unlimited"}


class Crash(BaseException):
    """kill -9 of the controller."""


class FragileDatabase(Database):
    """In memory, for speed. The controller can die just before or just after any commit."""

    def __init__(self, sim):
        super().__init__(None)
        self.sim = sim

    def _connect(self, lock=None):
        if self._connection is None:
            self._connection = sqlite3.connect(":memory:", isolation_level=None)
            _empty_database().backup(self._connection)
            self.opened += 1
        return self._connection

    @contextlib.contextmanager
    def transaction(self, *, write):
        is_outermost = write and not self._depth
        with super().transaction(write=write):
            yield
            is_outermost and self.sim.maybe_crash()
        is_outermost and self.sim.maybe_crash()


@functools.cache
def _empty_database():
    return Database(None)._connect()


class SimulatedWorld(World):
    def __init__(self, sim, host):
        super().__init__(sim.workspace)
        self.sim, self.host, self.lines = sim, host, {in_pool: Backend(sim, in_pool) for in_pool in (False, True)}

    def now(self):
        return self.sim.now + self.sim.skews.get(self.host, 0)

    def new_token(self):
        return f"abcdef{self.sim.random.getrandbits(32):08x}"

    def backend(self, target):
        return self.lines[target.kind == "pool"]

    async def in_background(self, work, *arguments):
        return work(*arguments)

    def memory_seconds(self, target):
        return MIN_JOB_AGE

    def cluster(self, target):
        return ""

    def records(self, run):
        def is_visible(attempt, record):
            return self.sim.cluster.visible_at.get((run.id, attempt.number, record), 0) <= self.sim.now

        if self.sim.fault("file server error", 0.02):
            raise OSError(5, "Input/output error", run.folder.path)
        found = super().records(run)
        started = [each for each in found.attempts if is_visible(each, "start")]
        shown = (each if is_visible(each, "end") else each._replace(outcome=None, end_time=None) for each in started)
        return found._replace(attempts=tuple(shown))


class Controller:
    def __init__(self, sim, host):
        self.sim, self.world = sim, SimulatedWorld(sim, host)
        self.lease = Lease(sim.store, self.world.now, Holder(host, 1, 1))
        self.cache = Cache(sim.store, self.lease, self.world.now)

    async def run_pass(self):
        sim = self.sim
        sim.passing.append(self)
        try:
            if self.lease.acquire() is None:
                notes, sim.notes = {note for note in sorted(sim.notes) if not sim.fault("lost note", 0.1)}, set()
                sim.notes |= (await Pass(self.world, self.cache, notes).run()).unread
        except LeaseLost:
            sim.log("lease lost")
        except Crash:
            sim.log("crash")
            self.cache = Cache(sim.store, self.lease, self.world.now)
        finally:
            sim.passing.pop()


class Simulation:
    def __init__(self, seed, folder):
        self.random = random.Random(seed)
        self.now = 1e9
        self.trace, self.faults = [], Counter()
        self.is_stormy, self.last_answer_was_empty = True, False
        self.notes, self.passing = set(), []
        self.cancelled, self.may_be_cancelled, self.continued = set(), set(), set()
        self.skews = {}  # of the head nodes' clocks, as far as they show through the file server's
        self.workspace = Workspace(folder)
        self.cluster = Cluster(self)
        self.store = Store(self.workspace, create=False, database=FragileDatabase(self))
        self.controllers = [Controller(self, host) for host in ("head1", "head2")]
        self.context = RunContext(self.workspace.runs, "abcdef", "me", "/", f"{folder}/environment.json")
        files.write_json(self.context.environment, {})
        self.specs = {name: self._new_spec() for name in "ab"}
        self.specs["b"]["after"] = ["a"] * (self.random.random() < 0.4)
        self.sweep = {"template": self._new_spec(), "grid": {"x": [1, 2, 3]}, "maxParallel": self.random.choice([0, 2])}
        self.sweep |= self.random.choice([{}, {}, {"search": {"method": "random", "maxTrials": 3}}])
        self.sweep |= self.random.choice([{}, {}, {"pool": {}}])

    async def run(self):
        self.apply()
        for _ in range(STEPS):
            self._weather()
            self._user()
            self.cluster.advance(self.random.choice([1, 2, 10, 30, 30, 70, 70, 400]))
            if not self.fault("controller away", 0.15):
                await self.controllers[self.fault("second controller", 0.1)].run_pass()
            self._check()
        await self._settle()

    # Faults.

    def fault(self, name, chance):
        happens = self.is_stormy and self.random.random() < chance
        if happens:
            self.faults[name] += 1
            self.log("fault:", name)
        return happens

    def maybe_crash(self):
        if self.passing and self.fault("crash", 0.015):
            raise Crash

    async def interrupt(self):
        """At any call to Slurm the controller may die, or freeze for so long that another takes over."""
        if len(self.passing) == 1 and self.fault("frozen controller", 0.01):
            self.cluster.advance(130)
            await next(each for each in self.controllers if each is not self.passing[0]).run_pass()
        elif self.fault("stall", 0.02):
            self.cluster.advance(self.random.choice([10, 45]))
        elif self.fault("user in mid-pass", 0.02):
            paused, self.passing = self.passing, []
            self._user(may_lose_database=False)
            self.passing = paused

    def _weather(self):
        cluster = self.cluster
        for copy in (copy for copy in list(cluster.copies) if copy in cluster.copies):
            if self.fault("preemption", 0.15):
                cluster.end(copy, warned=Outcome.PREEMPTED, code=self.random.choice([0, 1]))
            elif self.fault("time limit", 0.08):
                cluster.end(copy, warned=Outcome.TIME_LIMIT)
            elif self.fault("error", 0.05):
                cluster.end(copy, code=1)
            elif self.fault("runner killed", 0.06):
                cluster.kill_runner(copy)
            elif self.fault("node down", 0.08):
                cluster.fail_node(copy)
            elif self.fault("silent death", 0.04):
                cluster.kill_node(copy)
            elif self.fault("start forgotten", 0.04):
                cluster.forget_start(copy)
        if (ours := [job for job in cluster.live() if job.order]) and self.fault("scancel", 0.05):
            job = self.random.choice(ours)
            # With no runner left to record it, a cancel can be forgotten by Slurm before any controller has looked.
            # A cancel of one of two jobs stops only that one.
            is_plain = (
                any(copy.job is job and not copy.is_zombie for copy in cluster.copies)
                and sum(each.run == job.run for each in cluster.jobs) == 1
                and job.token not in cluster.doubled
                and not cluster._entry(job).stop
            )
            self.cancelled |= {job.run} if is_plain else set()
            self.may_be_cancelled.add(job.run)
            cluster.scancel(job)
        if self.fault("clock step", 0.03):
            self.skews[self.random.choice(["head1", "head2"])] = self.random.choice([-30, 0, 30])
        if self.fault("id reused", 0.05):
            cluster.lose_last_job()

    # The user.

    def _new_spec(self):
        retain = {"succeeded": "0s"} if self.random.random() < 0.5 else {}
        restart = {**PATIENT, "via": self.random.choice(["requeue", "requeue", "resubmit"])}
        return {"command": ["v1"], "checkpoint": {}, "restart": restart, "retain": retain}

    def _user(self, *, may_lose_database=True):
        name = self.random.choice("ab")
        spec, run = self.specs[name], self.store.runs.current([name])[name]
        if self.fault("edit of what runs", 0.04):
            spec["command"] = [self.random.choice(["v1", "v2", "v3"])]
            self.apply(self.random.choice([edits.RESTART, edits.KEEP_RUN]))
        elif self.fault("edit of where it runs", 0.04):
            spec["resources"] = {"cpusPerTask": self.random.randint(1, 3)}
            self.apply()
        elif self.fault("edit of the sweep", 0.03):
            self.sweep["grid"] = {"x": self.random.sample([1, 2, 3, 4], 3)}
            self.apply()
        elif run.phase not in OVER and self.fault("suspend or resume", 0.06):
            self.cancelled.discard(run.id)
            self.store.save([run.edited(suspended=not run.suspended)])
        elif may_lose_database and self.fault("database lost", 0.03):
            self.lose_database()

    def lose_database(self):
        self.store.db.close()
        self.apply()

    def apply(self, choice=edits.RESTART):
        def defined(spec, target=SLURM, **more):
            return define(JobSpec(dict(spec)), JobSpec(dict(spec)), target, (self.workspace.runs,), **more)

        wanted = [DesiredJob(name, defined(spec)) for name, spec in self.specs.items()]
        made = admit(self.store, wanted, self.store.runs.current(self.specs), choice, lambda *_: self.context, self.now)
        record_aliases(wanted, made)
        self.continued |= {edit.run.id for edit in made if edit.effect is edits.Effect.KEPT}
        # An edit may continue a run that was cancelled, or turn a cancel that ctl has not seen yet into a stop.
        self.cancelled -= {
            run.id
            for edit in made
            if edit.effect not in (edits.Effect.NONE, edits.Effect.NEW)
            for run in edit[1:]
            if run
        }
        pool = defined({"command": ["pool"], "checkpoint": {}, "restart": PATIENT}) if "pool" in self.sweep else None
        trial = defined(self.sweep["template"], Target("pool") if pool else SLURM, parallel=self.sweep["maxParallel"])
        old = self.store.sweeps.get("s")
        if old and old.spec.data != self.sweep:
            self.cancelled = {each for each in self.cancelled if not each.startswith("s-")}
        sweep = (
            old.edited(spec=SweepSpec(dict(self.sweep)))
            if old
            else Sweep("s", SweepSpec(dict(self.sweep)), trial, self.context, self.now, pool=pool)
        )
        self.store.save([run for edit in made for run in edit[1:] if run], [sweep])

    # The promises.

    def starting(self, run, launch):
        self.log("start", run)
        assert all(copy.folder.id != run for copy in self.cluster.copies), f"{run} has two live copies"
        may_repeat = run in self.continued or launch.is_pool  # a pool that ran dry comes back for more trials
        assert run not in self.cluster.finished or may_repeat, f"{run} had finished, and was run again"
        assert run not in self.cancelled, f"{run} was cancelled, and was run again"

    def _check(self):
        self._check_what_is_shown()
        for run, phase, reason in self.store.db.query("SELECT id, phase, json_extract(body, '$.reason') FROM runs"):
            assert phase != Phase.SUCCEEDED or run in self.cluster.finished, f"{run} is Succeeded, but never finished"
            assert reason != "Cancelled" or run in self.may_be_cancelled, f"{run} is Cancelled, but nobody cancelled it"
            assert phase != Phase.FAILED and reason != "InternalError", (
                f"{run} has failed, with budgets that have no end"
            )

    def _check_what_is_shown(self):
        """A success is of the spec that ctl shows, and is marked stale if its input is not the present one."""
        runs = self.store.runs.current("ab")
        for run in (run for run in runs.values() if run.phase is Phase.SUCCEEDED and run.observed == run.generation):
            launch = self.cluster.finished[run.id]
            assert run.collected or what_ran.best_known(run).written.command == launch.command, (
                f"{run.id} ran something else"
            )
            if taken := launch.what_ran.get("inputs"):
                folder, work, _, _ = taken[0]["version"].split(":")
                has_changed = (folder, work) != (runs["a"].id, runs["a"].definition.work[:8])
                self.faults["stale result"] += has_changed
                assert not has_changed or Pipeline(self.store).stale_because(run), f"{run.id} is stale in silence"

    async def _settle(self):
        """With the faults over, and the user undoing their own stops, everything must finish."""
        self.is_stormy = False
        self.log("calm")
        for _ in range(80):
            self.cluster.advance(65)
            await self.controllers[0].run_pass()
            self._check()
            stuck = [
                run
                for run in self.store.runs.unfinished()
                if run.current and ((run.suspended and run.role != "pool") or run.phase is Phase.CANCELLED)
            ]
            self.cancelled -= {run.id for run in stuck}
            self.store.save(
                [
                    (edits.retried(run, self.context) if run.verdict else run).edited(suspended=False)
                    for run in stuck
                    if run.phase is not Phase.SUCCEEDED
                ]
            )
            if (
                all(run.role == "pool" for run in self.store.runs.unfinished())
                and not self.store.runs.any_active()
                and not self.cluster.copies
                and not any(map(self.cluster.may_run, self.cluster.live()))
            ):
                break
        else:
            raise AssertionError(f"never settled: {[(run.id, run.reason) for run in self.store.runs.unfinished()]}")
        runs = [run for sweep in ("", "s") for run in self.store.runs.of_sweep(sweep) if run.role != "pool"]
        assert len(runs) == 5 and all(run.id in self.cluster.finished for run in runs)
        assert self.store.sweeps.get("s").phase is Phase.SUCCEEDED
        assert not [path for run in runs for path in glob.glob(f"{run.folder.init_dir}/*")], "an init file is left"

    def log(self, *words):
        self.trace.append((round(self.now - 1e9), *words))


def simulate(seed, *, show=False, scenario=Simulation.run):
    """Returns the simulation, or raises with the seed that replays it."""
    folder = tempfile.mkdtemp(prefix="ctl-sim-", dir="/dev/shm" if os.access("/dev/shm", os.W_OK) else None)
    sim = Simulation(seed, folder)
    # These runners run in this process, so there is no need for a copy.
    install, submit.install_runner = submit.install_runner, lambda _: "runner"
    try:
        asyncio.run(scenario(sim))
    except Exception as error:
        raise AssertionError(f"seed {seed}: {error!r}; replay it with: python -m tests.sim --replay {seed}") from error
    finally:
        submit.install_runner = install
        shutil.rmtree(folder)
        for line in sim.trace if show else ():
            print(*line)
    return sim
