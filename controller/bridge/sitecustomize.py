"""Python imports this as it starts. It waits for the program to import submitit, and then patches that."""

from __future__ import annotations

import importlib.machinery
import importlib.util
import os
import sys
from typing import Any

_HERE = os.path.dirname(os.path.abspath(__file__))


class _Finder:
    def find_spec(self, name: str, *_: object) -> importlib.machinery.ModuleSpec | None:
        if name != "submitit":
            return None
        others = (finder.find_spec(name, None) for finder in sys.meta_path if finder is not self)
        spec: Any = next(filter(None, others), None)
        if spec:
            execute = spec.loader.exec_module

            def execute_and_patch(module: Any) -> None:
                execute(module)
                _load("ctl_submitit_executor", f"{_HERE}/executor.py").patch()

            spec.loader.exec_module = execute_and_patch
        return spec  # type: ignore[no-any-return]


def _load(name: str, path: str) -> Any:
    spec: Any = importlib.util.spec_from_file_location(name, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


if __name__ == "sitecustomize":
    sys.path.remove(_HERE)
    sys.meta_path.insert(0, _Finder())
    if (_hidden := importlib.machinery.PathFinder.find_spec(__name__)) and _hidden.origin:  # the site's own
        _load(__name__, _hidden.origin)
