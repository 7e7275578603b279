import os
import socket

import pytest

from controller.node.launch import network
from controller.protocol import checkpoints, files
from controller.protocol.order import Checkpointing
from controller.protocol.records import Attempt, Outcome
from controller.protocol.run_folder import RunFolder


def make(folder, *names):
    for at, name in enumerate(names):
        files.write(f"{folder}/{name}", "x")
        os.utime(f"{folder}/{name}", (at, at))


@pytest.mark.parametrize(
    ("names", "rules", "newest"),
    [
        ([], {}, None),
        (["c-1000", "c-900"], {}, "c-1000"),
        (["c-1000", "c-900"], {"order_by": "mtime"}, "c-900"),
        (["c-100/model", "c-100/DONE", "c-200/model"], {"complete_when": "DONE"}, "c-100"),
        (["c-100", "c-100.ok", "c-200"], {"complete_when": ".ok"}, "c-100"),
        (["c-100", "c-200", "c-200.tmp"], {"incomplete_when": ".tmp"}, "c-100"),
    ],
)
def test_the_newest_whole_checkpoint(tmp_path, names, rules, newest):
    run = tmp_path / "odd [name]"
    make(run, *names)
    chosen = checkpoints.choose(checkpoints.find(Checkpointing("c-*", **rules), str(run), {}), None)
    assert (chosen and os.path.basename(chosen.path)) == newest


def test_nothing_is_removed_outside_the_run_folder_or_behind_a_link(tmp_path):
    make(tmp_path, "data/c-1", "data/c-2", "data/c-3", *(f"run/own/c-{n}" for n in range(1, 6)))
    (tmp_path / "run/link").symlink_to(tmp_path / "data")
    (tmp_path / "run/own/c-best").symlink_to("c-1")
    run = str(tmp_path / "run")

    def surplus(path):
        return checkpoints.surplus(checkpoints.find(Checkpointing(path), run, {}), 2, run)

    assert surplus("link/c-*") == surplus("../data/c-*") == []
    assert surplus("own/c-*") == [f"{run}/own/c-2", f"{run}/own/c-3"]
    assert not files.remove(f"{run}/link/c-1", inside=run)


def test_one_claim_wins_and_a_torn_record_is_no_record(tmp_path):
    folder = RunFolder(str(tmp_path), "run")
    assert folder.claim(Attempt(1, "a")) and not folder.claim(Attempt(1, "b"))
    folder.record(Attempt(1, "a", outcome=Outcome.SUCCEEDED))
    os.truncate(f"{folder.attempt_dir(1)}/end.json", 30)
    assert folder.attempts() == [Attempt(1, "a")]


def test_a_busy_port_is_passed_over(monkeypatch):
    monkeypatch.setattr(os, "urandom", lambda _: b"\0\0\1\1")
    with socket.create_server(("127.0.0.1", busy := network.free_port())):
        assert network.free_port() != busy


def test_a_huge_log_is_not_read_whole(tmp_path):
    with open(tmp_path / "log", "wb") as file:
        file.seek(1 << 36)
        file.write(b"\nthe end\n")
    assert files.last_lines(str(tmp_path / "log"), 1) == ["the end"]


def test_a_path_may_start_at_home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    make(tmp_path, "c-1")
    assert checkpoints.find(Checkpointing("~/c-*"), "/run", {})[0].path == f"{tmp_path}/c-1"
