"""The cluster's side of a context. remote/connection.py describes the conversation."""

import base64
import json
import os
import select
import shutil
import signal
import sys
import threading
from typing import Any

from controller import __version__
from controller.cli import common
from controller.model.errors import CtlError, describe_os_error
from controller.protocol.codec import Doc
from controller.remote.connection import GREETING, PROTOCOL
from controller.store.workspace import Workspace


def prepare(arguments: list[str]) -> list[str]:
    """Take in a request, and return the command to run. It is empty if the request has been answered here."""
    request = json.loads(base64.urlsafe_b64decode(arguments[0])) if arguments else _greet()
    os.environ.update(request["env"])
    state = f"{os.path.expanduser(request['dir'])}/state" if request["dir"] else None
    workspace = Workspace.find(state)
    os.environ["CTL_STATE"] = workspace.path
    if "project" in request:
        _enter_project(workspace, request["project"], request["cwd"])
    if not arguments:
        common.bookmarks.is_wanted = True
        threading.Thread(target=_stop_with_the_connection, daemon=True).start()
    if "call" in request:
        _reply(_answer(workspace, request))
    elif "argv" not in request:
        environment = {name: os.environ[name] for name in ("PATH", "SLURM_CONF", "CTL_STATE") if name in os.environ}
        _reply(
            {
                "state": workspace.path,
                "slurm": bool(shutil.which("sbatch")),
                "python": sys.executable,
                "environment": environment,
            }
        )
    return list(request.get("argv", ()))


def _greet() -> Doc:
    greeting = b"\n" + GREETING + json.dumps({"protocol": PROTOCOL, "version": __version__}).encode() + b"\n"
    os.write(2, greeting)
    os.write(1, greeting)
    # Unbuffered, since what follows the request may be the input of a program that `ctl exec` starts.
    with open(0, "rb", buffering=0, closefd=False) as source:
        size = source.readline()
        content = b""
        while size.endswith(b"\n") and len(content) < int(size) and (chunk := source.read(int(size) - len(content))):
            content += chunk
    try:
        return dict(json.loads(content))
    except ValueError:
        raise CtlError("the request did not arrive whole, so nothing was done") from None


def _reply(message: Any) -> None:
    print(json.dumps(message), flush=True)


def _enter_project(workspace: Workspace, project: Doc, cwd: str) -> None:
    from controller.remote import mirror

    workspace.create()
    top = f"{workspace.path}/projects/{os.path.basename(project['name'])}"
    os.makedirs(os.path.dirname(top), exist_ok=True)
    with workspace.lock(f"{top}.lock"), open(0, "rb", buffering=0, closefd=False) as source:
        mirror.receive(top, project, source, _reply)
    os.makedirs(f"{top}/{cwd}", exist_ok=True)
    os.chdir(f"{top}/{cwd}")


def _answer(workspace: Workspace, request: Doc) -> Doc:
    from controller.client.calls import call

    try:
        return {"result": call(workspace, request["call"], request["arguments"])}
    except (CtlError, OSError) as error:
        return {"error": describe_os_error(error) if isinstance(error, OSError) else str(error)}


def _stop_with_the_connection() -> None:
    """Act as Ctrl-C would once nobody reads our output. With no terminal, ssh sends no signal."""
    watch = select.poll()
    watch.register(1, 0)
    watch.poll()
    os.kill(os.getpid(), signal.SIGINT)
