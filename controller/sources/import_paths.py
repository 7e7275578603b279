"""Finding where a Python would import a project from its live checkout, and so not from the snapshot."""

import functools
import json
import os
import subprocess

from controller.model.spec.job import JobSpec

# An editable install adds a folder to sys.path, or else setuptools' finder, which maps packages to folders.
_QUESTION = """
import json, os, sys
finders = [module for name, module in sys.modules.items() if name.startswith("__editable__")]
mapped = [os.path.dirname(path) for each in finders for path in getattr(each, "MAPPING", {}).values()]
print(json.dumps(sys.path[1:] + mapped))
"""


def live_folders(spec: JobSpec, checkout: str) -> list[str]:
    """Return the folders of the checkout, relative to it, from which the Job's Python would import."""
    program = spec.command[0] if isinstance(spec.command, list) else spec.python.executable if spec.python else ""
    pythons = [os.path.expanduser(program)] if "python" in os.path.basename(program) else ["python", "python3"]
    found = map(os.path.realpath, next(filter(None, map(_import_path, pythons)), []))
    inside = (os.path.relpath(path, checkout) for path in found if f"{path}/".startswith(f"{checkout}/"))
    return list(dict.fromkeys(inside))


@functools.cache
def _import_path(python: str) -> list[str]:
    try:
        answer = subprocess.run([python, "-c", _QUESTION], capture_output=True, timeout=30, check=True, cwd="/")
        return list(json.loads(answer.stdout.splitlines()[-1]))
    except (OSError, subprocess.SubprocessError, ValueError, IndexError):
        return []
