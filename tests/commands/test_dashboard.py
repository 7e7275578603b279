"""The dashboard in Chromium, by what a person does."""

import re
import shutil
import signal

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support import need_program
from tests.support.project import manifest

MARKUP = "<img src=x onerror=document.title='owned'>"
LEARNS = """for step in $((CTL_ATTEMPT * 2 - 1)) $((CTL_ATTEMPT * 2)); do
  echo "{\\"step\\": $step, \\"loss\\": $((10 - step))}" >>$CTL_RUN_DIR/metrics.json
done"""


@pytest.fixture
def page(local):
    need_program("chromium")
    local.service = local.serve("--listen", "0")
    local.link = local.until(lambda: re.search(r"http://\S+", (local.path / "ctl.log").read_text()))[0]
    expect.set_options(timeout=90_000)
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.set_default_timeout(90_000)
        faults, addresses = [], []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda request: addresses.append(request.url))
        yield page
        assert not faults and page.locator("main img").count() == 0
        assert all(address.startswith(local.link.split("?")[0]) for address in addresses)


def section(page, title):
    return page.locator("section", has=page.get_by_role("heading", name=title, exact=True))


def await_refresh(page):
    for _ in range(2):
        with page.expect_response(re.compile("/status")):
            pass


def test_finding_things_and_keeping_the_view(local, page):
    local.job("broken", command=f'echo "{MARKUP}"; exit 1')
    local.resumable("long")
    template = {"command": "echo 0.12345${{ params.x }} ${{ ...flags }}; [ ${{ params.x }} != 3 ]"}
    grid = "{x: [2, 1, 3], version: [3.10], seed: [12345678901234567890]}"
    path = local.sweep("lr", template=template, grid="GRID", objective={"logMatches": r"^\S+"}, promote={})
    path.write_text(path.read_text().replace("GRID", grid))
    local.apply()
    local.ctl("wait", "lr")
    page.goto(local.link)
    jobs = section(page, "Jobs").locator("tbody tr")
    expect(jobs.locator("a")).to_have_text(["broken", "long", "lr-best"])
    expect(jobs.first).to_contain_text(MARKUP)

    page.evaluate("getSelection().selectAllChildren(document.querySelector('tbody a'))")
    await_refresh(page)
    assert page.evaluate("getSelection().toString()") == "broken"

    page.get_by_role("button", name="Failed").click()
    expect(jobs).to_have_count(2)
    page.get_by_label("Search by name").fill("lr-")
    expect(jobs).to_have_count(1)
    page.reload()
    expect(page.get_by_label("Search by name")).to_have_value("lr-")
    expect(jobs).to_have_count(1)
    page.go_back()
    expect(jobs).to_have_count(2)

    page.goto(local.link + "#/sweep/lr")
    trials = section(page, "Trials").locator("tbody tr")
    expect(trials.first.locator("td")).to_contain_text(["0.123451", "1", "3.10", "12345678901234567890"])
    expect(trials.nth(1)).to_contain_text("0.123452")
    expect(section(page, "By param").locator(".point")).to_have_count(2)
    section(page, "By param").get_by_label("Scale").select_option("log")
    page.wait_for_function("() => document.querySelector('.plots > div').layout.yaxis.type === 'log'")
    page.set_viewport_size({"width": 375, "height": 700})
    page.wait_for_function("() => document.documentElement.scrollWidth <= 375")
    light = page.evaluate("getComputedStyle(document.body).backgroundColor")
    page.get_by_label("Switch between light and dark").click()
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") != light

    page.goto(local.link + "#/job/long")
    expect(page.locator("main .pill").first).to_have_text("Running")
    local.ctl("delete", "long")
    expect(page.locator("main")).to_contain_text("long has been deleted")


def test_curves_history_and_the_timeline(local, page):
    local.job("data", command="true")
    local.job("train", command=f'{LEARNS}; [ "$CTL_ATTEMPT" = 2 ]', after="data")
    local.job("other", command=LEARNS)
    local.apply()
    local.ctl("wait", "train", code=1)
    local.ctl("retry", "train")
    local.finish()
    local.ctl("rerun", "data")
    page.goto(local.link + "#/job/train")
    expect(page.locator(".curves .point")).to_have_count(4)
    expect(page.locator(".curves")).to_contain_text("attempt 2")
    expect(page.locator(".bar.tall > .failed")).to_have_count(1)
    expect(page.locator("dl")).to_contain_text("data has changed since")
    page.locator("dl").get_by_role("link", name="data").click()
    expect(section(page, "History").locator("tbody tr")).to_have_count(2)
    page.goto(local.link + "#/")
    for name in ("train", "other"):
        page.get_by_label(f"Compare {name}").check()
    expect(page.locator(".curves .legendtext")).to_have_text(["train", "other"])


def test_a_long_log_that_grows(local, page):
    script = f"""echo first of rank $RANK; seq 30000; printf 'bar %s\\r' $(seq 500); echo bar done
    until [ -e {local.gate} ]; do sleep 0.1; done; seq 40000 40100"""
    local.job("a", command=script, launcher="srun", resources={"tasksPerNode": 2})
    local.apply()
    local.until(lambda: "bar done" in local.ctl("logs", "a", code=None).stdout)
    page.goto(local.link + "#/job/a")
    log = page.locator("pre")
    expect(log).to_contain_text("30000\nbar done")
    page.get_by_role("button", name="Load earlier").click()
    expect(log).to_contain_text("first of rank 0")
    log.evaluate("pane => pane.scrollTop = 500")
    local.gate.touch()
    expect(log).to_contain_text("40100")
    assert log.evaluate("pane => pane.scrollTop") == 500
    page.get_by_label("Rank").select_option("1")
    expect(log).not_to_contain_text("first of rank 0")


def test_many_sweeps_a_frozen_service_and_a_wrong_token(local, page):
    spec = {"template": {"command": "echo ${{ params.x }}"}, "grid": {"x": [1]}, "suspend": True}
    for number in range(101):
        local.write(f"specs/{number}.yaml", manifest("Sweep", f"s{number:03}", spec))
    local.apply()
    page.goto(local.link + "#/?sweeps=75")
    sweeps = section(page, "Sweeps")
    sweeps.get_by_role("button", name="Next").click()
    expect(sweeps.locator("tbody a")).to_have_text(["s100"])
    local.ctl("delete", "s100")
    expect(sweeps.locator("tbody a")).to_have_count(25)

    local.service.send_signal(signal.SIGSTOP)
    expect(page.get_by_role("alert")).to_contain_text(re.compile(r"does not answer\. This page is .*s old"))
    expect(page.locator("#service")).to_have_text("no answer")
    local.service.send_signal(signal.SIGCONT)
    expect(page.get_by_role("alert")).to_be_hidden()
    page.goto(local.link + "x")
    expect(page.locator("body")).to_contain_text("Run ctl dashboard")
