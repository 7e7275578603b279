"""The HTTP API."""

import re

import httpx
import pytest

MARKUP = "<img src=x onerror=document.title='owned'>"


@pytest.fixture
def link(local):
    local.env["SAVED"] = "only-in-the-environment"
    script = f'echo "attempt $CTL_ATTEMPT {MARKUP}"; [ "$CTL_ATTEMPT" = 2 ]'
    local.job("train", command=script, restart={"errors": 1, "backoff": "1s"})
    local.job("broken", command=f'echo "{MARKUP}"; exit 1')
    local.resumable("long")
    local.sweep(
        "lr",
        template={"command": "echo loss ${{ params.x }}"},
        grid={"x": [3, 1, 2]},
        objective={"logMatches": r"loss (\S+)"},
    )
    local.serve("--listen", "0")
    local.apply()
    local.ctl("wait", "train", "lr")
    log = (local.path / "ctl.log").read_text()
    assert "ssh -N -L" in log
    return re.search(r"http://\S+", log)[0]


def test_the_api(local, link):
    base, token = link.split("/?token=")
    assert (local.state / "token").stat().st_mode & 0o777 == 0o600
    assert httpx.get(f"{base}/healthz").text == "ok\n"
    paths = [
        "/",
        "/metrics",
        *(
            f"/api/v1/{each}"
            for each in ("jobs", "jobs/train", "jobs/train/logs", "sweeps", "sweeps/lr/results", "events", "status")
        ),
    ]
    with httpx.Client(base_url=base, headers={"Authorization": f"Bearer {token}"}) as client:
        for path in paths:
            assert [httpx.get(base + path + query).status_code for query in ("", "?token=é")] == [401, 401]
            assert client.get(path).status_code == 200 and "only-in-the-environment" not in client.get(path).text
            assert client.post(path).status_code == 405
        assert 'ctl_jobs{phase="Succeeded",sweep="lr"} 3.0' in client.get("/metrics").text
        page = client.get("/api/v1/jobs?limit=1&offset=2").json()
        assert (page["total"], page["items"]) == (3, [local.get("train")])
        assert client.get("/api/v1/jobs/train/logs?attempt=1&offset=8&limit=6").json()["text"] == "1 <img"
        assert [
            client.get(f"/api/v1/{each}").status_code
            for each in ("jobs/nobody", "jobs?limit=-1", "jobs/train/logs?rank=../x")
        ] == [404, 400, 400]

        log = local.folder("train") / "logs/attempt-2.log"
        log.unlink()
        log.symlink_to(local.state / "token")
        assert client.get("/api/v1/jobs/train/logs").status_code == 404
