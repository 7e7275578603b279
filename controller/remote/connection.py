"""One command's conversation with ctl on another host, through the person's own ssh.

ssh starts a login shell, which is told on its standard input to become `ctl remote-end`. So the environment is a
login's, and no argument passes through a shell, be it bash or csh. What is printed before the greeting is a banner.
After the greeting come the request, as JSON after its length; any files; and then the command's own input and output.
"""

import json
import os
import re
import shlex
import subprocess
import threading
from typing import IO, Any, cast

from controller.model.errors import CtlError
from controller.remote.contexts import Context

PROTOCOL = 1
GREETING = b"\0ctl-remote "
DROPPED = 255  # ssh's own exit code


class Unreachable(CtlError):
    pass


def ssh(context: Context, *options: str) -> list[str]:
    """Return the command that reaches the host. All of them share one connection, so a second factor is asked once."""
    sockets = f"/tmp/ctl-ssh-{os.getuid()}"  # a socket's path must be short
    os.makedirs(sockets, mode=0o700, exist_ok=True)
    if (status := os.lstat(sockets)).st_uid != os.getuid() or status.st_mode & 0o077:
        raise CtlError(f"{sockets} must be a folder of yours alone; remove it")
    settings = (
        "ControlMaster=auto",
        f"ControlPath={sockets}/%C",
        "ControlPersist=30m",
        "ServerAliveInterval=15",
        "ConnectTimeout=20",
    )
    program = shlex.split(os.environ.get("CTL_SSH") or "ssh")
    return [*program, *(word for each in settings for word in ("-o", each)), *options, "--", context.host]


def program(path: str) -> str:
    """Return a path as any shell reads it."""
    if re.search(r"['!\n\\]", path):
        raise CtlError(f"the path of ctl, {path}, cannot hold a quote, a backslash or an exclamation mark")
    return f"~/'{path[2:]}'" if path.startswith("~/") else f"'{path}'"


class Connection:
    def __init__(self, context: Context) -> None:
        pipe, self._context = subprocess.PIPE, context
        try:
            self._ssh = subprocess.Popen(
                [*ssh(context, "-T"), 'exec "$SHELL" -l'], stdin=pipe, stdout=pipe, stderr=pipe
            )
        except FileNotFoundError as error:
            raise CtlError(f"cannot run {error.filename}; install OpenSSH, or set CTL_SSH") from None
        self.input, self.output = cast(IO[bytes], self._ssh.stdin), cast(IO[bytes], self._ssh.stdout)
        self._before_greeting: list[bytes] = []
        self._errors = threading.Thread(target=self._pass_on_errors, daemon=True)
        self._errors.start()
        try:
            self.write(f"exec {program(context.ctl)} remote-end\n".encode())
            self.far_side = self._greeting()
        except BaseException:
            self.close()
            raise

    def write(self, content: bytes) -> None:
        """Send some bytes. If the connection has dropped, the next read says so."""
        try:
            self.input.write(content)
            self.input.flush()
        except BrokenPipeError:
            return

    def send(self, message: Any) -> None:
        self.write(json.dumps(message).encode() + b"\n")

    def receive(self) -> Any:
        line = self.output.readline()
        if not line.endswith(b"\n"):
            is_dropped = self.wait() == DROPPED
            raise (Unreachable if is_dropped else CtlError)(f"the connection to {self._context.host} ended early")
        return json.loads(line)

    def wait(self) -> int:
        code = self._ssh.wait()
        self._errors.join(1)  # a connection that ssh keeps open for later may hold the pipe
        return DROPPED if code < 0 else code

    def close(self) -> None:
        self._ssh.kill()
        self._ssh.wait()

    def _greeting(self) -> dict[str, Any]:
        for line in self.output:
            if GREETING in line:
                far_side: dict[str, Any] = json.loads(line.partition(GREETING)[2])
                if far_side["protocol"] != PROTOCOL:
                    older = "there" if far_side["protocol"] < PROTOCOL else "here"
                    raise CtlError(f"{self._context.host} has ctl {far_side['version']}; upgrade ctl {older}")
                return far_side
        code, host = self.wait(), self._context.host
        said = b"".join(self._before_greeting[-3:]).decode(errors="replace").strip()
        if code == DROPPED:
            raise Unreachable(f"cannot reach {host}: {said.splitlines()[-1] if said else 'ssh gave up'}")
        install = "python3 -m venv ~/ctl && ~/ctl/bin/pip install --upgrade PATH-TO-CTLS-SOURCE"
        trouble = "is too old for contexts" if "remote-end" in said and "no command" in said else "cannot be run"
        raise CtlError(
            f"{self._context.ctl} on {host} {trouble} ({said}); there, run {install}, and add the context with "
            f"--ctl '~/ctl/bin/ctl'"
        )

    def _pass_on_errors(self) -> None:
        errors = cast(IO[bytes], self._ssh.stderr)
        for line in errors:
            if GREETING in line:
                break
            self._before_greeting.append(line)
        while chunk := errors.read1():  # type: ignore[attr-defined]
            os.write(2, chunk)
