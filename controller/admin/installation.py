"""Keeping ctl going on a head node: a systemd user unit, or periodic passes from cron or scrontab."""

import contextlib
import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Sequence

from controller.model.errors import CtlError
from controller.model.user import user_name
from controller.protocol import files
from controller.store.workspace import Workspace

TABLES = ("crontab", "scrontab")
PERIODS = tuple(minutes for minutes in range(1, 60) if 60 % minutes == 0)  # others would leave a short gap each hour

_NEEDED_VARIABLES = ("PATH", "LD_LIBRARY_PATH", "SLURM_CONF", "SLURM_CONF_SERVER")
# These can hold passwords, so they go into a private file, and not into a unit or a cron line.
_PRIVATE_VARIABLES = r"(?i:(https?|all|no)_proxy)|SSL_CERT_(FILE|DIR)|(REQUESTS|CURL)_CA_BUNDLE|GIT_SS[HL].*|SLURM_JWT"


class Unit:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self.name = f"ctl-{workspace.tag}.service"
        self.path = os.path.join(
            os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"), "systemd/user", self.name
        )

    def text(self, arguments: Sequence[str]) -> str:
        command = " ".join(_quoted(word).replace("$", "$$") for word in self._workspace.command("serve", *arguments))
        environment = "".join(f"Environment={_quoted(each)}\n" for each in _environment(self._workspace))
        return f"""\
[Unit]
Description=ctl, serving {self._workspace.path.replace("%", "%%")}
# A home folder is shared, and only one head node should run this.
ConditionHost={os.uname().nodename}
StartLimitIntervalSec=0

[Service]
ExecStart={command}
{environment}Restart=always
RestartSec=10
# Jobs on the local back end outlive the service.
KillMode=process

[Install]
WantedBy=default.target
"""

    def install(self, arguments: Sequence[str]) -> None:
        _systemctl("daemon-reload")  # fails first, where there is no user manager
        _save_private_variables(self._workspace)
        files.write(self.path, self.text(arguments), mode=0o600)
        for step in (["daemon-reload"], ["enable", self.name], ["restart", self.name]):
            _systemctl(*step)

    def uninstall(self) -> bool:
        if not os.path.exists(self.path):
            return False
        _systemctl("disable", "--now", self.name)
        files.discard(self.path)
        _systemctl("daemon-reload")
        return True

    def state(self) -> str:
        """Return what systemd says of the unit, or "" if it is not installed."""
        if not os.path.exists(self.path):
            return ""
        with contextlib.suppress(CtlError):
            return _systemctl("show", "--property=ActiveState", "--value", self.name).strip()
        return "installed, but systemd does not answer"


class Table:
    """Our block in the user's crontab or scrontab. Their own lines are left as they are."""

    def __init__(self, workspace: Workspace, program: str) -> None:
        self._workspace = workspace
        self.program = program
        self._begin, self._end = f"# begin ctl {workspace.tag}", f"# end ctl {workspace.tag}"

    def text(self, minutes: int, options: Sequence[str] = ()) -> str:
        """Return our block.

        `options` are the #SCRON lines of the block that it replaces, which the user may have edited.
        """
        when = "* * * * *" if minutes == 1 else f"*/{minutes} * * * *"  # scrontab refuses */1
        log = f"{self._workspace.path}/reconcile.log"  # holds the last pass only, so it cannot grow
        command = (
            f"{shlex.join(['env', *_environment(self._workspace), *self._workspace.command('reconcile')])} "
            f">{shlex.quote(log)} 2>&1"
        )
        if self.program == "crontab":  # which takes a bare % for the end of the line
            return "\n".join([self._begin, f"{when} " + command.replace("%", "'\\%'"), self._end, ""])
        usual = f"#SCRON --job-name=ctl-{self._workspace.tag} --time=10 --mem=512M --output=/dev/null"
        return "\n".join([self._begin, *(options or [usual]), f"{when} {command}", self._end, ""])

    def install(self, minutes: int) -> None:
        table = self._read()
        _save_private_variables(self._workspace)
        self._write(self._theirs(table) + self.text(minutes, re.findall(r"(?m)#SCRON.*", self._ours(table))))

    def uninstall(self) -> bool:
        if self._block():
            self._write(self._theirs(self._read()))
            return True
        return False

    def is_installed(self) -> bool:
        """Return whether passes are made. scancel of a scrontab job turns its line into a comment."""
        return any(not line.startswith("#") for line in self._block().splitlines() if line.strip())

    def is_disabled(self) -> bool:
        return bool(self._block()) and not self.is_installed()

    def _block(self) -> str:
        with contextlib.suppress(CtlError):
            return self._ours(self._read())
        return ""

    def _ours(self, table: str) -> str:
        return "".join(re.findall(rf"^{self._begin}\n.*?^{self._end}\n?", table, flags=re.M | re.S))

    def _theirs(self, table: str) -> str:
        rest = table.replace(self._ours(table), "")
        return rest.rstrip("\n") + "\n" if rest.strip() else ""

    def _read(self) -> str:
        try:
            return _run(self.program, "-l")
        except CtlError as error:
            if "no crontab" in str(error).lower():  # any other failure must not pass for an empty table
                return ""
            raise

    def _write(self, table: str) -> None:
        if table:
            _run(self.program, "-", stdin=table)
        else:
            _run(self.program, "-r")


def enter_installed_environment(workspace: Workspace) -> None:
    """Give a process that systemd or cron started the proxy, certificate and token settings of its installation."""
    if os.environ.get("CTL_INSTALLED") == workspace.tag:
        os.environ.update(files.read_json(workspace.service_environment) or {})


def lingering_is_off() -> bool:
    """Return whether systemd will end this user's services when they log out."""
    return not os.path.exists(f"/var/lib/systemd/linger/{user_name()}")


def _save_private_variables(workspace: Workspace) -> None:
    kept = {name: value for name, value in os.environ.items() if re.fullmatch(_PRIVATE_VARIABLES, name)}
    files.write_json(workspace.service_environment, kept, mode=0o600)


def _environment(workspace: Workspace) -> list[str]:
    """Return the variables by which Slurm is found. Each job has the environment of its own apply."""
    found = {name: os.environ[name] for name in _NEEDED_VARIABLES if name in os.environ}
    # A whole PATH can be too long for a line of cron's.
    tools = (os.path.dirname(path) for name in ("sbatch", "git") if (path := shutil.which(name)))
    found["PATH"] = ":".join(dict.fromkeys([*tools, "/usr/local/bin", "/usr/bin", "/bin"]))
    return [f"{name}={value}" for name, value in (found | {"CTL_INSTALLED": workspace.tag}).items()]


def _quoted(word: str) -> str:
    escaped = word.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%").replace("\n", "\\n")
    return f'"{escaped}"' if re.search(r"""[\s"'\\;]""", word) else escaped


def _systemctl(*arguments: str) -> str:
    try:
        return _run("systemctl", "--user", *arguments)
    except CtlError as error:
        raise CtlError(f"{error}; where systemd has no user services, use --cron or --scrontab") from None


def _run(*argv: str, stdin: str = "") -> str:
    try:
        done = subprocess.run(argv, input=stdin, capture_output=True, text=True, timeout=60)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise CtlError(f"cannot run {argv[0]}: {getattr(error, 'strerror', error)}") from None
    if done.returncode:
        raise CtlError(f"{argv[0]} failed: {' '.join((done.stderr or done.stdout).split())}")
    return done.stdout
