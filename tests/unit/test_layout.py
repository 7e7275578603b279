"""Imports point down the layers, and what runs on a node stands alone."""

import ast
import importlib.util
import subprocess
import sys

import pytest

from tests.support import REPOSITORY

LAYERS = [
    *("cli", "web", "client", "remote", "bridge", "admin", "apply", "views", "reconcile"),
    *("sources", "backends", "store", "manifests", "plan", "model", "node", "protocol"),
]


def imported(source, package):
    """Every name that the source imports, in full, relative ones included."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (each.name.split(".") for each in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{each.name}".split(".") for each in node.names)


def imports(layer):
    for path in (REPOSITORY / "controller" / layer).rglob("*.py"):
        package = ".".join(path.parent.relative_to(REPOSITORY).parts)
        yield from ((path.name, name) for name in imported(path.read_text(), package))


def users_of(layer):
    return {
        (each, file)
        for each in LAYERS
        if each != layer
        for file, name in imports(each)
        if name[:2] == ["controller", layer]
    }


def test_a_relative_import_is_seen():
    assert list(imported("from ... import cli", "controller.node.launch")) == [["controller", "cli"]]


def test_every_package_has_a_layer():
    assert {path.parent.name for path in REPOSITORY.glob("controller/*/__init__.py")} == set(LAYERS)


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_point_down(layer):
    assert {each for each, _ in users_of(layer)} <= set(LAYERS[: LAYERS.index(layer)])


def test_no_front_end_sees_the_database_and_only_render_sees_the_nodes_code():
    assert {
        name[2] for layer in ("cli", "web") for _, name in imports(layer) if name[:2] == ["controller", "store"]
    } <= {"workspace"}
    assert users_of("node") == {("apply", "render.py")}


def test_a_node_needs_only_the_standard_library():
    foreign = {(file, name[0]) for layer in ("node", "protocol") for file, name in imports(layer)}
    assert {each for each in foreign if each[1] not in {*sys.stdlib_module_names, "controller"}} == {
        ("python_task.py", "submitit"),
        ("python_task.py", "cloudpickle"),
    }
    for path in (*REPOSITORY.glob("controller/node/**/*.py"), *REPOSITORY.glob("controller/protocol/**/*.py")):
        assert "from controller" not in path.read_text(), (
            f"{path} is copied under another name, so it must import relatively"
        )


def test_the_planner_does_no_input_or_output_and_only_the_store_has_sql():
    assert not {name[0] for _, name in imports("plan")} & {"os", "time", "subprocess", "asyncio", "pathlib"}
    assert [layer for layer in LAYERS if any(name[0].startswith("sqlite") for _, name in imports(layer))] == ["store"]


def test_get_imports_nothing_heavy():
    check = "import sys, controller.cli.main, controller.cli.looking; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", check], capture_output=True, text=True, check=True).stdout.split()
    assert not {"pydantic", "sqlite_utils", "yaml", "rich", "httpx", "asyncio"} & set(loaded)
