"""What the tests share."""

import os
import shutil
import time
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).parents[2]
PROGRAMS = REPOSITORY / "tests/programs"
EXAMPLES = REPOSITORY / "docs/examples"


def until(condition, timeout=120, explain=lambda: ""):
    """Wait for a condition, and return its value."""
    end, pause = time.monotonic() + timeout, 0.05
    while not (value := condition()):
        assert time.monotonic() < end, f"still not so after {timeout}s\n{explain()}"
        time.sleep(pause)
        pause = min(0.4, pause * 1.5)
    return value


def need(present, what):
    """Skip a test for want of something, except in CI, which must have everything."""
    if not present:
        (pytest.fail if os.environ.get("CTL_TESTS_NEED_ALL") else pytest.skip)(f"left out: needs {what}")


def need_program(name):
    need(shutil.which(name, path=os.environ["PATH"] + ":/usr/sbin"), name)


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False
