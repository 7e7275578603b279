"""The runner's copy beside the runs, and the script that starts it."""

import functools
import os
import shlex
import shutil
import sys
from pathlib import Path

from controller.model.definition import digest
from controller.protocol import files

_OUR_PYTHON = shlex.quote(os.path.realpath(sys.executable))


@functools.cache
def _contents() -> dict[str, tuple[bytes, int]]:
    """Return the runner's files with their times.

    Bytecode comes along, or a thousand first starts would each compile it.

    They are read once, so that a service goes on copying the runner that it knows while ctl is upgraded under it.
    """
    top, kinds = Path(__file__).parents[1], ("*.py", f"*.{sys.implementation.cache_tag}.pyc")
    paths = sorted(path for package in ("node", "protocol") for kind in kinds for path in (top / package).rglob(kind))
    return {str(path.relative_to(top)): (path.read_bytes(), path.stat().st_mtime_ns) for path in paths}


@functools.cache
def _version() -> str:
    return digest({name: content.decode() for name, (content, _) in _contents().items() if name.endswith(".py")})[:12]


def runner_path(folder: str) -> str:
    return f"{folder}/runners/{_version()}/ctl_runner"


def install_runner(folder: str) -> str:
    """Copy the runner beside the runs, and return its path.

    Each version has a folder of its own, so an upgrade cannot break a job that is queued.
    """
    path = runner_path(folder)
    if not os.path.isdir(path):
        draft = f"{path}.{os.urandom(4).hex()}"
        os.makedirs(draft)
        try:
            Path(draft, "__init__.py").touch()
            for name, (content, time) in _contents().items():
                Path(draft, name).parent.mkdir(parents=True, exist_ok=True)
                Path(draft, name).write_bytes(content)
                os.utime(f"{draft}/{name}", ns=(time, time))  # by which Python knows that the bytecode is current
            os.rename(draft, path)
        except OSError:
            shutil.rmtree(draft, ignore_errors=True)
            if not os.path.isdir(path):
                raise
    for name, (content, _) in _contents().items():
        if name.endswith(".py") and not os.path.exists(f"{path}/{name}"):  # a site's purge by age has taken it
            files.write(f"{path}/{name}", content)
    return path


def start_script(runner: str, *arguments: str) -> str:
    """Return the batch script. It tries the controller's own Python early, since that is known to be new enough."""
    command = shlex.join(["-IS", f"{runner}/node/__main__.py", *arguments])
    return f"""#!/bin/bash
shopt -s execfail
for python in "$CTL_RUNNER_PYTHON" {_OUR_PYTHON} python3.13 python3.12 python3.11 python3.10 python3.9 python3; do
  command -v "$python" >/dev/null && exec "$python" {command}
done
echo "ctl: $HOSTNAME has no Python 3.9 or later; set CTL_RUNNER_PYTHON, then ctl retry" >&2
exit 127
"""
