"""The HTTP API, and the dashboard in a real browser."""

import re
import shutil

import httpx
import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support import need_program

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


def test_the_dashboard(local, link):
    need_program("chromium")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        complaints, addresses = [], []
        page.on("pageerror", lambda error: complaints.append(error))
        page.on("console", lambda message: message.type == "error" and complaints.append(message.text))
        page.on("request", lambda request: addresses.append(request.url))
        expect.set_options(timeout=60_000)
        page.goto(link)
        jobs = page.locator("section", has=page.get_by_role("heading", name="Jobs")).locator("tbody tr")
        expect(jobs).to_have_count(3)
        expect(jobs.filter(has_text="broken")).to_contain_text(MARKUP)
        page.get_by_role("button", name="Running").click()
        expect(jobs).to_have_text([re.compile("long")])
        local.gate.touch()
        expect(jobs).to_have_count(0)  # by itself

        page.goto(link + "#/job/train")
        expect(page.locator("pre")).to_have_text(f"attempt 2 {MARKUP}")
        expect(page.locator(".bar.tall > .Error")).to_have_count(1)
        page.get_by_label("Attempt").select_option("1")
        expect(page.locator("pre")).to_have_text(f"attempt 1 {MARKUP}")

        page.goto(link + "#/sweep/lr")
        expect(page.locator("tbody tr a")).to_have_text([re.compile(f"lr-x-{x}-") for x in (1, 2, 3)])
        expect(page.locator("canvas")).to_have_count(1)
        light = page.evaluate("getComputedStyle(document.body).backgroundColor")
        page.get_by_label("Switch between light and dark").click()
        assert page.evaluate("getComputedStyle(document.body).backgroundColor") != light
        assert (page.title(), complaints, page.locator("main img").count()) == ("lr", [], 0)
        assert all(address.startswith(link.split("?")[0]) for address in addresses)
