"""What `apply` refuses, beyond the schema."""

import importlib.util

import pytest

from controller.apply.catalog import Catalog
from controller.apply.run_contexts import RunContexts
from controller.model.definition import Origin
from controller.sources.folder import SpecFile
from controller.store.store import Store
from controller.store.workspace import Workspace


@pytest.fixture
def problems(tmp_path, monkeypatch):
    monkeypatch.setenv("CTL_BACKEND", "local")
    store = Store(Workspace(str(tmp_path)), create=False)

    def of(*specs):
        documents = [
            f"kind: {'Sweep' if 'template' in spec else 'Job'}\nmetadata: {{name: n{at}}}\nspec: {{{spec}}}"
            for at, spec in enumerate(specs)
        ]
        catalog = Catalog(
            store,
            [SpecFile("x", "\n---\n".join(documents).encode(), Origin(str(tmp_path)))],
            RunContexts(store, dry=True),
        )
        return "\n".join(map(str, catalog.problems + catalog.machine_problems))

    return of


X = "template: {command: 'run ${{ params.x }}'}"


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ("params: {}", "spec.command: is required, or else python"),
        ("command: [python train.py]", "a list of one word"),
        ("command: x, workingDir: nowhere", "nowhere is not a folder"),
        ("command: x, slurm: {sbatchArgs: [--output=x]}", "ctl owns --output: logs go to the run folder"),
        ("command: x, slurm: {sbatchArgs: [--out=x]}", "ctl owns --out"),
        ("command: x, slurm: {mpi: pmix}", "does nothing under launcher: once"),
        ("command: x, resources: {memory: 1G, memoryPerGpu: 1G}", "cannot go with memory"),
        ("command: x, resources: {time: 1m}, checkpoint: {lead: 2m}", "must be shorter than resources.time"),
        ("command: x, resources: {nodes: 2-4}", "must be a number, or {min: A, max: B}"),
        ("command: x, resources: {nodes: [2, 4]}", "must be a number, or {min: A, max: B}"),
        ("command: x, restart: {requeueDelay: 2d}", "must be at most 1d"),
        ("command: x, resources: {time: 9h, minTime: 2m}, checkpoint: {lead: 5m}", "shorter than resources.minTime"),
        ("command: x, resources: {memory: 2G}, restart: {memory: {max: 2G}}", "must be more than resources.memory"),
        ("command: x, resources: {memory: all}, restart: {memory: {max: 8G}}", "must be more than resources.memory"),
        ("command: x, resources: {memory: 1G}, restart: {memory: {max: '${{ user }}'}}", "takes no placeholders"),
        ("command: train, checkpoint: {path: c, resumeArgs: [-r]}", 'put "$@" in the script'),
        ("command: x, checkpoint: {path: 'c${{ attempt }}'}", "is not known yet"),
        ("command: x, retain: {checkpoints: 1}", "from 2 up"),
        ("command: x, retain: {checkpoints: 2}", "needs checkpoint.path"),
        ("command: x, files: {../out: x}", "must be a file inside the run folder"),
        ("command: x, notify: {webhook: 'http://h:99999/x'}", "no port above 65535"),
        ("command: x, notify: {webhook: 'http://[::1/x'}", "must be an http or https address"),
        ("command: x, notify: {webhook: 'https:///x'}", "with a host name"),
        ("command: x, setup: {a: 1, b: 2}", "must be text, but is a map; give a single value"),
        ("command: x, setup: {echo a: b}", "put it in quotes"),
        ("command: x, after: [n0]", "wait for each other"),
        ("command: x, after: [nobody]", 'there is no Job "nobody"'),
        ("command: x, profile: h100", 'there is no Profile "h100"'),
        (X + ", grid: {x: 1, y: [1]}", "spec.grid.y: the template never uses this param"),
        (X + ", grid: {x: [1, 1]}", "listed twice"),
        (
            X + ", grid: {" + ", ".join(f"{name}: {list(range(100))}" for name in "xyzuvw") + "}",
            "1,000,000,000,000 trials",
        ),
        (X + ", grid: {x: 1}, promote: {}", "needs an objective"),
        (X + ", search: {method: random, maxTrials: 2, space: {x: {min: 0, max: 1, log: true}}}", "min above zero"),
        (
            "template: {command: x, resources: {gpusPerNode: '${{ params.x }}'}}, grid: {x: [1, 9]}, pool: "
            "{gpusPerNode: 8}",
            "is 8, but a trial needs 9",
        ),
        ("template: {command: x, resources: {nodes: '${{ params.x }}'}}, grid: {x: [1, two]}", 'nodes would be "two"'),
        (
            "template: {command: 'x ${{ params.x }}', checkpoint: {path: /c/*}}, grid: {x: [1, 2]}",
            "one folder for several trials",
        ),
    ],
)
def test_refused(problems, spec, words):
    assert words in problems(spec)


def test_two_jobs_may_not_name_one_checkpoint_folder(problems):
    assert "each other's checkpoints in /c/" in problems(
        "command: a, checkpoint: {path: /c/*}", "command: b, checkpoint: {path: /c/step-*}"
    )
    assert problems(*["command: a, checkpoint: {path: '/c/${{ job.name }}/*'}"] * 2) == ""


def test_a_refused_field_hides_no_other_problem_and_causes_none(problems):
    found = problems(
        "comand: x, resources: {time: 1m, nodes: many}, checkpoint: {lead: 2m, path: [1], resumeArgs: [-r]}"
    )
    assert [line.split(": ")[1] for line in found.splitlines()] == [
        "spec.resources.nodes",
        "spec.checkpoint.path",
        "spec",
        "spec.checkpoint.lead",
    ]


def test_tpe_without_optuna(problems, monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda _: None)
    assert "tpe needs Optuna" in problems(
        X + ", grid: {x: 1}, search: {method: tpe, maxTrials: 1}, objective: {metric: m}"
    )
