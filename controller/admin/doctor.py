"""`ctl doctor`: is this machine, and its cluster, fit to hold long runs?"""

import asyncio
import contextlib
import os
import re
import shutil
from collections.abc import Iterator
from typing import NamedTuple

from controller.admin import installation
from controller.apply.definitions import DefinitionBuilder, EnvironmentChoices
from controller.backends.base import connect
from controller.backends.slurm.commands import SlurmCommands
from controller.manifests.config import load_config
from controller.model.definition import Definition
from controller.model.errors import CtlError
from controller.model.spec.job import JobSpec
from controller.model.user import user_name
from controller.protocol import procfs
from controller.reconcile.driver import Driver
from controller.store.store import Store

OK, WARNING, PROBLEM = "ok", "warning", "problem"

_SHARED = r"nfs|lustre|gpfs|beegfs|ceph|weka|panfs|cifs|gluster"
_LITTLE_SPACE = 200 << 20


class Finding(NamedTuple):
    level: str
    topic: str
    message: str
    remedy: str = ""


class Doctor:
    """Checks a workspace and its cluster."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def examine(self, *, will_probe: bool) -> Iterator[Finding]:
        builder = DefinitionBuilder(self._store.workspace, self._store.profiles.all())
        definition = builder.define(JobSpec({}), {}, EnvironmentChoices.from_environment())
        kind, profile = definition.target.kind, definition.profile or builder.detected
        machine_problems = [
            Finding(PROBLEM, "back end", *message.split("; ", 1)) for _, message in builder.machine_problems(definition)
        ]
        yield from machine_problems or [
            Finding(OK, "back end", kind + (f", under the Profile {profile}" if profile else ""))
        ]
        if kind == "slurm" and not machine_problems:
            yield from asyncio.run(_slurm(SlurmCommands()))
        elif kind == "rest" and not machine_problems:
            yield asyncio.run(self._rest(definition))
        yield _folder("state folder", self._store.workspace.path, must_be_shared=False)
        intact = self._store.db.query("PRAGMA quick_check")[0][0]
        yield (
            Finding(OK, "database", "intact")
            if intact == "ok"
            else Finding(PROBLEM, "database", *self._store.db.damaged(intact).split("; ", 1))
        )
        yield _folder("run root", definition.roots[0], must_be_shared=definition.target.is_slurm and not will_probe)
        yield self._service()

    async def _rest(self, definition: Definition) -> Finding:
        try:
            await connect(
                definition.target, load_config(self._store.workspace.config), self._store.workspace.path
            ).query()
        except CtlError as error:
            return Finding(PROBLEM, "slurmrestd", str(error), "check the Profile's rest.url and its token")
        return Finding(OK, "slurmrestd", f"{definition.target.address} answers")

    def _service(self) -> Finding:
        if held := Driver(self._store).service():
            if installation.Unit(self._store.workspace).state() and installation.lingering_is_off():
                return Finding(WARNING, "service", f"{held} will end when you log out", "run loginctl enable-linger")
            return Finding(OK, "service", str(held))
        for program in installation.TABLES:
            if installation.Table(self._store.workspace, program).is_installed():
                return Finding(OK, "service", f"periodic passes, from {program}")
        return Finding(
            WARNING,
            "service",
            "none is running",
            "jobs get past preemption and time limits without one; for the rest, ctl service install",
        )


async def _slurm(slurm: SlurmCommands) -> list[Finding]:
    if missing := [name for name in ("sbatch", "squeue", "scancel", "scontrol", "srun") if not shutil.which(name)]:
        return [Finding(PROBLEM, "commands", f"not on PATH: {', '.join(missing)}", "load Slurm's module")]
    try:
        settings = await slurm.settings()
    except CtlError as error:
        return [Finding(PROBLEM, "Slurm", str(error), "see whether sinfo answers, and ask the site if not")]
    version = settings.get("SLURM_VERSION", "0")
    supported = (22, 5) <= tuple(map(int, re.findall(r"\d+", version)[:2])) <= (26, 5)
    found = [
        Finding(
            OK if supported else WARNING,
            "Slurm",
            f"{version}, cluster {settings.get('ClusterName')}",
            "" if supported else "ctl is written for 22.05 to 26.05",
        )
    ]
    try:
        await slurm.ask("sacct", "--noheader", "--allocations", "--format=JobID", "--starttime=now")
        found.append(Finding(OK, "accounting", "sacct answers"))
    except CtlError:
        found.append(
            Finding(
                WARNING,
                "accounting",
                "sacct does not answer",
                "ctl works without it, but a waiting job that is cancelled while no controller runs may be "
                "submitted again",
            )
        )
    if settings.get("JobRequeue") == "0":
        found.append(
            Finding(
                WARNING,
                "requeue",
                "off by default here; ctl asks for it",
                "if the site forbids it, keep a service running, which then submits afresh",
            )
        )
    else:
        found.append(Finding(OK, "requeue", "allowed, so jobs continue without a controller"))
    size = await slurm.largest_array()
    found.append(
        Finding(OK, "arrays", f"up to {size:,} tasks each")
        if size > 1
        else Finding(WARNING, "arrays", "turned off", "give large sweeps a pool")
    )
    return [*found, await _submit_limit(slurm, settings)]


async def _submit_limit(slurm: SlurmCommands, settings: dict[str, str]) -> Finding:
    limits: list[int] = []
    with contextlib.suppress(CtlError):
        for what in (("assoc", f"user={user_name()}", "format=MaxSubmit,GrpSubmit"), ("qos", "format=MaxSubmitPU")):
            limits += map(
                int, re.findall(r"\d+", await slurm.ask("sacctmgr", "--noheader", "--parsable2", "show", *what))
            )
    if not limits:
        return Finding(OK, "submit limit", f"none of your own; the cluster holds {settings.get('MaxJobCount')} jobs")
    return Finding(
        WARNING,
        "submit limit",
        f"as low as {min(limits)} jobs",
        "ctl feeds more in as they end, which takes a service; or use a pool",
    )


def _folder(topic: str, path: str, *, must_be_shared: bool) -> Finding:
    existing = os.path.realpath(path)
    while not os.path.exists(existing):
        existing = os.path.dirname(existing)
    mounts = [line.split()[1:3] for line in procfs.read("/proc/mounts").splitlines()]
    system = max(
        (each for each in reversed(mounts) if f"{existing}/".startswith(each[0].rstrip("/") + "/")),
        key=lambda each: len(each[0]),
    )[1]
    free = shutil.disk_usage(existing).free
    said = f"{path}, on {system}, {free / 2**30:,.1f} GB free"
    if not os.access(existing, os.W_OK | os.X_OK):
        return Finding(PROBLEM, topic, f"{said}, is not writable", "fix its permissions, or choose another")
    if free < _LITTLE_SPACE:
        return Finding(PROBLEM, topic, said, "free some space")
    if system == "tmpfs":
        return Finding(WARNING, topic, f"{said}, is lost at a reboot", "choose a folder that lasts")
    if must_be_shared and not re.search(_SHARED, system):
        return Finding(
            WARNING,
            topic,
            f"{said}, may not be shared with the nodes",
            "check with ctl doctor --probe; a Profile's storage moves it",
        )
    return Finding(OK, topic, said)
