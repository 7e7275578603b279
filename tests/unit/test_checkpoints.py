import os
import socket

import pytest

from controller.node.launch import network
from controller.protocol import files
from controller.protocol.checkpoints import Checkpoints
from controller.protocol.order import Checkpointing
from controller.protocol.records import Attempt, Outcome
from controller.protocol.run_folder import RunFolder


def found(run, *rules, **more):
    return Checkpoints(Checkpointing(*rules, **more), RunFolder(*os.path.split(run)), {})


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
        (["c-last-v1.ckpt", "c-last-v2.ckpt", "c-last.ckpt"], {}, "c-last-v2.ckpt"),
        (["c-1-rank0", "c-1-rank1", "c-2-rank0"], {}, "c-1-rank1"),
        (["c-model-1", "c-optim-1", "c-optim-2"], {}, "c-optim-1"),
        (["c-last", "c-best"], {"order_by": "mtime"}, "c-best"),
    ],
)
def test_the_newest_whole_checkpoint(tmp_path, names, rules, newest):
    run = tmp_path / "odd [name]"
    make(run, *names)
    chosen = found(run, "c-*", **rules).newest()
    assert (chosen and os.path.basename(chosen.path)) == newest


def test_nothing_is_removed_outside_the_run_folder_or_behind_a_link(tmp_path):
    make(tmp_path, "data/c-1", "data/c-2", "data/c-3", *(f"run/own/c-{n}" for n in range(1, 6)))
    (tmp_path / "run/link").symlink_to(tmp_path / "data")
    (tmp_path / "run/own/c-best").symlink_to("c-1")
    run = str(tmp_path / "run")

    def surplus(path):
        return found(run, path, keep=2).surplus()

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
    assert found("/run", "~/c-*").newest().path == f"{tmp_path}/c-1"


@pytest.mark.parametrize(
    "parts",
    [
        [f"step_{{}}_rank{rank}.pt" for rank in range(8)],
        ["model_{}.pt", "optimizer_{}.pt"],
        [f"rank{rank}/step{{}}.pt" for rank in range(2)],
        ["step-{}-00001-of-00002.safetensors", "step-{}-00002-of-00002.safetensors"],
        ["epoch=1-step={}.ckpt"],
    ],
)
def test_checkpoints_are_counted_passed_over_and_removed_whole(tmp_path, parts):
    def files_of(*steps):
        return {f"{tmp_path}/{part.format(step)}" for step in steps for part in parts}

    make(tmp_path, *(part.format(step) for step in (10, 20, 30, 40, 50) for part in parts))
    checkpoints = found(tmp_path, "*/*" if "/" in parts[0] else "*", keep=3)
    newest = checkpoints.newest()
    assert set(checkpoints.surplus()) == files_of(10, 20)
    assert (set(newest.members), set(checkpoints.newest((newest.path, newest.time)).members)) == (
        files_of(50),
        files_of(40),
    )


@pytest.mark.parametrize("name", ["ckpt_{step}_{rank}.pt", "{rank}_{step}.pt"])
def test_where_the_grouping_is_unclear_nothing_is_removed(tmp_path, name):
    make(tmp_path, *(name.format(step=step, rank=rank) for step in (10, 20, 30, 40) for rank in range(4)))
    checkpoints = found(tmp_path, "*.pt", keep=2)
    assert checkpoints.surplus() == [] and "could be parts of one checkpoint" in checkpoints.doubt


def test_the_newest_of_50_000_is_found_by_examining_one(tmp_path, monkeypatch):
    make(tmp_path, "step-49999")
    monkeypatch.setattr(files, "matches", lambda _: (f"{tmp_path}/step-{step}" for step in range(50_000)))
    examined, stamp = [], files.stamp
    monkeypatch.setattr(files, "stamp", lambda path: examined.append(path) or stamp(path))
    assert [found(tmp_path, "step-*").newest().path] == examined == [f"{tmp_path}/step-49999"]
