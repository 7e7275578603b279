"""v0.0.40 onward, which the sandbox's slurmrestd does not speak.

Point SLURM_OPENAPI_SPECS at testsuite/python/data/openapi_specs/ of Slurm's source to check the requests and the
replies here against the published specs as well.
"""

import asyncio
import json
import os
from pathlib import Path

import httpx
import jsonschema
import pytest

from controller.backends.slurm import dialects
from controller.backends.slurm.rest import SlurmRest
from controller.model.definition import Target
from controller.model.errors import Unanswered
from controller.model.queue import Answer, Batch, QueueEntry
from controller.model.resolve import Request

TOKEN = "abcdef01234567"
REQUEST = Request(
    2,
    8,
    10,
    8,
    "h100",
    0,
    45,
    100,
    5400,
    "p",
    "a",
    "q",
    "c",
    "r",
    "n[1-2]",
    True,
    "hi",
    "me",
    ("ALL", "TIME_LIMIT_80"),
    "sharp",
    2,
)
BATCH = Batch(TOKEN, f"a.{TOKEN}", REQUEST, "#!/bin/bash\n", "order", "/out", "/", {"A": "b"}, size=3, throttle=2)


def number(value=None):
    return {"set": value is not None, "infinite": False, "number": value or 0}


def job(job_id, state, **more):
    ended = {"status": ["SUCCESS"], "return_code": number(0), "signal": {"id": number(), "name": ""}}
    common = {
        "name": f"a.{TOKEN}",
        "user_id": os.getuid(),
        "array_job_id": number(0),
        "array_task_id": number(),
        "array_task_string": "",
    }
    return {
        **common,
        "job_id": job_id,
        "job_state": state,
        "state_reason": "None",
        "restart_cnt": 0,
        "nodes": "",
        "exit_code": ended,
        "start_time": number(0),
        **more,
    }


JOBS = {
    "jobs": [
        job(1, ["CANCELLED", "COMPLETING"]),
        job(
            2,
            ["FAILED"],
            exit_code={"status": ["SIGNALED"], "return_code": number(), "signal": {"id": number(9), "name": "KILL"}},
        ),
        job(4, ["RUNNING"], array_job_id=number(3), array_task_id=number(0), restart_cnt=1),
        job(3, ["PENDING"], array_job_id=number(3), array_task_string="1-2%2", state_reason="Priority"),
        job(9, ["RUNNING"], user_id=os.getuid() + 1),
    ],
    "last_backfill": number(0),
    "last_update": number(0),
}
SUBMITTED = {"job_id": 3, "errors": [], "warnings": []}
REFUSED = {
    "errors": [
        {
            "description": "Batch job submission failed",
            "error_number": 2015,
            "error": "Invalid partition name specified",
            "source": "submit",
        }
    ]
}


def daemon(replies):
    def answer(request):
        version, _, path = request.url.path.removeprefix("/slurm/").partition("/")
        status, body = replies.get(path, (200, {})) if version == "v0.0.42" else (404, None)
        return httpx.Response(status, json=body)

    return SlurmRest(Target("rest", "http://127.0.0.1"), 5, httpx.MockTransport(answer))


def test_it_finds_the_version_and_reads_its_replies():
    assert asyncio.run(daemon({"jobs": (200, JOBS)}).query()) == [
        QueueEntry(TOKEN, None, "1", "COMPLETING"),
        QueueEntry(TOKEN, None, "2", "FAILED", exit_code=137),
        QueueEntry(TOKEN, 0, "3_0", "RUNNING", restarts=1),
        *(QueueEntry(TOKEN, task, f"3_{task}", "PENDING", "Priority") for task in (1, 2)),
    ]
    answers = [
        asyncio.run(daemon({"job/submit": reply}).submit(BATCH)).answer
        for reply in ((200, SUBMITTED), (422, REFUSED), (504, None))
    ]
    assert answers == [Answer.ACCEPTED, Answer.REJECTED, Answer.UNKNOWN]


def test_an_error_beside_an_empty_list_is_no_answer():
    with pytest.raises(Unanswered):
        asyncio.run(daemon({"jobs": (502, {**REFUSED, "jobs": []})}).query())


def closed(schema):
    """slurmrestd only warns of a field that it does not know, so the check must not allow one."""
    if isinstance(schema, dict):
        return {key: closed(value) for key, value in schema.items()} | (
            {"additionalProperties": False} if schema.get("type") == "object" and "properties" in schema else {}
        )
    return schema


SPECS = (
    sorted(Path(os.environ["SLURM_OPENAPI_SPECS"]).glob("*v4[0-9].json")) if "SLURM_OPENAPI_SPECS" in os.environ else []
)

if SPECS:

    @pytest.mark.parametrize("path", SPECS, ids=lambda path: path.stem)
    def test_against_the_published_spec(path):
        spec, version = closed(json.loads(path.read_text())), int(path.stem[-2:])
        routes = {
            route.removeprefix(f"/slurm/v0.0.{version}/").rstrip("/"): methods
            for route, methods in spec["paths"].items()
        }
        assert "get" in routes["ping"] and "delete" in routes["job/{job_id}"]
        submit = routes["job/submit"]["post"]
        for part, instance in (
            (submit["requestBody"], dialects.submission(BATCH, version)),
            (routes["jobs"]["delete"]["requestBody"], dialects.cancellations(["7_[0,2]"], version)[0][1]),
            (submit["responses"]["200"], SUBMITTED),
            (submit["responses"]["default"], REFUSED),
            (routes["jobs"]["get"]["responses"]["200"], JOBS),
        ):
            jsonschema.Draft7Validator(
                {**part["content"]["application/json"]["schema"], "components": spec["components"]}
            ).validate(instance)


def test_some_tasks_of_an_array_are_cancelled_in_each_versions_way():
    targets = ["5", "7_[0,2-3]"]
    assert [path for path, _ in dialects.cancellations(targets, 38)] == ["job/5", "job/7_%5B0%2C2-3%5D"]
    assert dialects.cancellations(targets, 40) == [("job/5", None), ("jobs", {"jobs": ["7_[0,2-3]"]})]
    assert dialects.cancellations(targets, 41) == [("jobs", {"jobs": targets})]
