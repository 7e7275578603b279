"""Imports point down the layers, and the runner stands alone."""

import ast
import subprocess
import sys

import pytest

from tests.support import REPOSITORY

LAYERS = ["cli", "web", "service", "reconcile", "sources", "backends", "store", "manifests", "plan", "model", "runner"]


def imports(layer):
    for path in (REPOSITORY / "controller" / layer).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom) and not getattr(node, "level", 0):
                yield from (
                    (path.name, name.split("."))
                    for name in (
                        [node.module] if isinstance(node, ast.ImportFrom) else [each.name for each in node.names]
                    )
                )


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_point_down(layer):
    above = LAYERS[: LAYERS.index(layer)]
    assert [each for each in imports(layer) if each[1][0] == "controller" and set(each[1][1:2]) & set(above)] == []


def test_the_runner_needs_only_the_standard_library():
    assert {(file, name[0]) for file, name in imports("runner") if name[0] not in sys.stdlib_module_names} == {
        ("submitit_task.py", "submitit")
    }


def test_the_planner_does_no_input_or_output_and_only_the_store_has_sql():
    assert not {name[0] for _, name in imports("plan")} & {"os", "time", "subprocess", "asyncio", "pathlib"}
    assert [layer for layer in LAYERS if any(name[0].startswith("sqlite") for _, name in imports(layer))] == ["store"]


def test_get_imports_nothing_heavy():
    check = "import sys, controller.cli.main, controller.cli.looking; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", check], capture_output=True, text=True, check=True).stdout.split()
    assert not {"pydantic", "sqlite_utils", "yaml", "rich", "httpx", "asyncio"} & set(loaded)
