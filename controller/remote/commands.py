"""The laptop's side of a command that runs in a context."""

import base64
import contextlib
import json
import os
import re
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from typing import IO, Any

from controller.model.errors import CtlError
from controller.remote.connection import DROPPED, Connection, Unreachable, program, ssh
from controller.remote.contexts import Context

# The far side writes this, and then a line of JSON, to say how its command can be taken up again.
BOOKMARK = b"\0ctl-bookmark "

_TAKE_PATHS = ("apply", "diff", "validate", "render")
_SEND_THE_PROJECT = (*_TAKE_PATHS, "run", "submitit")
_RENEW_CODE = ("retry", "rerun", "requeue")
_ONLY_READ = ("wait", "logs", "get", "events")
_PASSED_ON = ("CTL_PROFILE", "CTL_BACKEND", "CTL_DEBUG")
_LONGEST_PAUSE = 30


def run(context: Context, argv: list[str]) -> int:
    """Run a command there, and return its exit code. One that only follows is taken up again if the line drops."""
    if argv[0] == "exec" and sys.stdin.isatty() and sys.stdout.isatty():
        return _on_a_terminal(context, argv)
    if argv[0] in ("cp", "export"):
        return _fetch(context, argv)
    if argv[0] == "dashboard":
        return _dashboard(context, argv)
    relay, pause = _Relay(argv if argv[0] in _ONLY_READ else None), 0
    while True:
        try:
            with _started(context, {"argv": argv}) as connection:
                pause = 1
                _feed(connection, argv)
                relay.copy(connection.output)
                if (code := connection.wait()) != DROPPED or argv[0] == "exec":
                    return relay.finish(code)
        except Unreachable:
            if not pause:  # it has never been reached
                raise
        if relay.resumption is None:
            raise Unreachable(
                f"the connection to {context.host} dropped; ctl get shows whether the command took effect"
            )
        print(f"note: the connection to {context.host} dropped; trying again", file=sys.stderr)
        time.sleep(pause)
        argv, pause = relay.resumption, min(2 * pause, _LONGEST_PAUSE)


def call(context: Context, method: str, arguments: dict[str, Any]) -> Any:
    """Make one of the public Client's calls there."""
    is_reached = False
    while True:
        try:
            with _started(context, {"call": method, "arguments": arguments}) as connection:
                is_reached, answer = True, connection.receive()
            break
        except Unreachable:
            if method != "wait" or not is_reached:
                raise
            time.sleep(5)
    if "error" in answer:
        raise CtlError(answer["error"])
    return answer["result"]


def check(context: Context) -> dict[str, Any]:
    """Return what the far side says of itself."""
    with _started(context, {}) as connection:
        return connection.far_side | dict(connection.receive())


def is_open(context: Context) -> bool:
    """Return whether there is a connection to share, so that a command will ask for no password."""
    return subprocess.run(ssh(context, "-O", "check"), capture_output=True).returncode == 0


class _Relay:
    """Prints a command's output. After a bookmark it holds output back until the next, so none is printed twice."""

    def __init__(self, resumption: list[str] | None) -> None:
        self.resumption = resumption
        self._held = b""

    def copy(self, output: IO[bytes]) -> None:
        self._held, is_holding = b"", False
        while chunk := output.read1():  # type: ignore[attr-defined]
            self._held += chunk
            while found := re.search(re.escape(BOOKMARK) + rb"(.*)\n", self._held):
                self._print(found.start())
                self.resumption, is_holding = json.loads(found[1])
                self._held = self._held[len(found[0]) :]
            if not is_holding:
                rest = self._held[max(0, self._held.rfind(b"\0")) :]
                may_be_bookmark = rest.startswith(BOOKMARK) or BOOKMARK.startswith(rest)
                self._print(len(self._held) - len(rest) * may_be_bookmark)

    def finish(self, code: int) -> int:
        self._print(len(self._held))
        return code

    def _print(self, size: int) -> None:
        sys.stdout.buffer.write(self._held[:size])
        sys.stdout.buffer.flush()
        self._held = self._held[size:]


@contextlib.contextmanager
def _started(context: Context, request: dict[str, Any]) -> Iterator[Connection]:
    request, root = _with_project(request)
    with contextlib.closing(Connection(context)) as connection:
        passed_on = {name: os.environ[name] for name in _PASSED_ON if name in os.environ}
        content = json.dumps({**request, "dir": context.dir, "env": passed_on}).encode()
        connection.write(b"%d\n%s" % (len(content), content))
        if root:
            from controller.remote import mirror

            mirror.send(root, request["project"], connection)
        yield connection


def _with_project(request: dict[str, Any]) -> tuple[dict[str, Any], str]:
    """Return the request with the project that must travel, its paths as they will be there, and the project's root."""
    verb = request.get("call") or request.get("argv", [""])[0]
    verb = "retry" if verb == "steer" and request["arguments"]["verb"] in ("retry", "rerun", "renew_code") else verb
    if verb not in (*_SEND_THE_PROJECT, *_RENEW_CODE):
        return request, ""
    from controller.remote import mirror
    from controller.sources.folder import place, project_root

    words: Sequence[str] = request["argv"][1:] if "argv" in request else request["arguments"].get("paths", [])
    paths = {word: place(word) for word in words if verb in _TAKE_PATHS and os.path.exists(word)}
    first = next(iter(paths.values()), os.getcwd())
    folder = first if os.path.isdir(first) else os.path.dirname(first)
    root = project_root(folder)
    root = root if _is_under(folder, root) else folder
    if verb in _RENEW_CODE and not os.path.exists(f"{root}/.git"):
        return request, ""
    if outside := [word for word, path in paths.items() if not _is_under(path, root)]:
        raise CtlError(f"{outside[0]} is outside the project {root}; apply one project at a time")
    cwd = os.getcwd() if _is_under(os.getcwd(), root) else root
    moved = [os.path.relpath(paths[word], cwd) if word in paths else word for word in words]
    changed = (
        {"argv": [verb, *moved]}
        if "argv" in request
        else {"arguments": request["arguments"] | ({"paths": moved} if verb == "apply" else {})}
    )
    return request | changed | {"project": mirror.describe(root), "cwd": os.path.relpath(cwd, root)}, root


def _is_under(path: str, folder: str) -> bool:
    return f"{path}/".startswith(f"{folder.rstrip('/')}/")


def _feed(connection: Connection, argv: list[str]) -> None:
    """Pass on standard input to a command that reads it."""

    def copy() -> None:
        while chunk := os.read(0, 1 << 16):
            connection.write(chunk)
        with contextlib.suppress(OSError):
            connection.input.close()

    if "-" in argv or argv[0] in ("exec", "submitit"):
        threading.Thread(target=copy, daemon=True).start()


def _on_a_terminal(context: Context, argv: list[str]) -> int:
    """Run a command there on a terminal. That cannot carry the request, which therefore goes as an argument."""
    far_side = check(context)
    request = {"argv": argv, "dir": context.dir, "env": far_side["environment"]}
    encoded = base64.urlsafe_b64encode(json.dumps(request).encode()).decode()
    return subprocess.call(
        [*ssh(context, "-t", "-q"), f"exec {program(far_side['python'])} -P -m controller remote-end {encoded}"]
    )


def _fetch(context: Context, argv: list[str]) -> int:
    from controller.remote import archives

    places = [at for at, word in enumerate(argv) if at and not word.startswith("--") and argv[at - 1] != "--attempt"]
    if len(places) != 2:
        raise CtlError(f"ctl {argv[0]} takes two arguments; see ctl {argv[0]} --help")
    destination = argv[places[1]]
    if argv[0] == "export" and os.path.isdir(destination) and os.listdir(destination):
        raise CtlError(f"{destination} is not empty; name a new folder")
    with _started(context, {"argv": [*argv[: places[1]], "-", *argv[places[1] + 1 :]]}) as connection:
        if destination == "-":
            _Relay(None).copy(connection.output)
        elif connection.output.peek(1):  # type: ignore[attr-defined]
            archives.receive(connection.output, destination, as_contents=argv[0] == "export")
            connection.output.read()
        return connection.wait()


def _dashboard(context: Context, argv: list[str]) -> int:
    """Start the dashboard there on a free port, and forward a port of this machine to it."""
    given = re.fullmatch(r"(?:--listen[ =](?:([\w.-]+):)?(\d{1,5}))?", " ".join(argv[1:]))
    if not given:
        raise CtlError("ctl dashboard takes only --listen PORT or --listen HOST:PORT")
    host = given[1] or "127.0.0.1"
    with socket.create_server((host, int(given[2] or 8765))) as trial:
        port = trial.getsockname()[1]
    with _started(context, {"argv": ["dashboard", "--listen", "0"]}) as connection:
        if link := re.search(rb"http://[\d.]+:(\d+)(\S*)", connection.output.readline()):
            forward = ("-L", f"{host}:{port}:127.0.0.1:{int(link[1])}")
            if subprocess.call(ssh(context, "-O", "forward", *forward)):
                raise CtlError(f"ssh cannot forward port {port}; choose another with --listen")
            try:
                print(f"Dashboard: http://{host}:{port}{link[2].decode()}", flush=True)
                connection.output.read()
            finally:
                subprocess.call(ssh(context, "-O", "cancel", *forward), stderr=subprocess.DEVNULL)
        return connection.wait()
