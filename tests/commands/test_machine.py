"""A machine that fails: each fault gives a clear message, loses nothing, and mends when its cause is gone."""

import contextlib
import http.server
import json
import os
import sqlite3
import stat
import subprocess
import threading
import time

import pytest

from controller.model.errors import LeaseLost
from controller.store.lease import Lease
from controller.store.locks import Busy, Holder, locked
from tests.support import need, need_program


@pytest.fixture
def small_disk(local):
    """The state folder on a file system of its own, which a test can fill or make read-only."""
    need(
        not subprocess.run(
            ["mount", "-t", "tmpfs", "-o", "size=4m", "tmpfs", local.state], capture_output=True
        ).returncode,
        "the right to mount",
    )
    (local.state / "config.yaml").touch()
    local.profile("default", storage=str(local.path / "runs"))
    yield local.state
    subprocess.run(["umount", "--lazy", local.state], check=True)


@pytest.mark.parametrize("fault", ["full", "read-only"])
def test_a_state_folder_that_cannot_be_written(local, small_disk, fault):
    local.resumable("a")
    local.apply()
    local.started("a")
    local.job("b", command=["true"])
    if fault == "full":
        with contextlib.suppress(OSError), open(small_disk / "filler", "wb", buffering=0) as filler:
            while filler.write(b"x" * 4096):
                pass
    else:
        subprocess.run(["mount", "--bind", "-o", "ro", small_disk, small_disk], check=True)
    error = local.apply(code=1).stderr
    assert str(small_disk) in error and ("full" in error or "Read-only" in error) and "free some space or fix" in error
    assert "job/a" in local.ctl("get").stdout

    (small_disk / "filler").unlink() if fault == "full" else subprocess.run(["umount", small_disk], check=True)
    local.apply()
    local.finish()
    assert local.outcomes("a") == local.outcomes("b") == ["Succeeded"]


@pytest.mark.parametrize("fault", ["corrupt", "newer"])
def test_a_database_that_cannot_be_trusted(local, fault):
    local.job("a", command="echo ran >>count")
    local.apply("--wait")
    database = local.state / "ctl.db"
    if fault == "corrupt":
        database.write_bytes(database.read_bytes()[:100] + b"garbage" * 9999)
    else:
        sqlite3.connect(database).execute("PRAGMA user_version = 999")
    before = database.read_bytes()
    local.job("b", command="echo ran >>count")
    for command in (["apply", "specs"], ["get"], ["serve"]):
        assert ("is corrupt" if fault == "corrupt" else "is from a newer ctl") in local.ctl(*command, code=1).stderr
    assert database.read_bytes() == before and (local.path / "count").read_text() == "ran\n"
    database.unlink()
    local.apply("--wait")
    assert (local.path / "count").read_text() == "ran\n" * 2


def test_a_service_outlasts_the_loss_of_its_database(local):
    service = local.serve("--log-format", "json")
    local.resumable("a")
    local.apply()
    local.started("a")
    (local.state / "ctl.db").unlink()
    local.apply()
    local.finish()
    local.until(lambda: (local.store().get("lease") or {}).get("is_service"))
    assert service.poll() is None and local.outcomes("a") == ["Succeeded"]
    assert all("message" in json.loads(line) for line in (local.path / "ctl.log").read_text().splitlines())


def test_a_slurm_command_that_hangs(local):
    local.write("state/config.yaml", "slurmTimeout: 1s")
    for name in ("sbatch", "squeue"):
        local.write(f"bin/{name}", "#!/bin/sh\nsleep 600").chmod(0o755)
    local.job("a", command=["true"])
    assert (
        "squeue gave no answer in 1s; nothing was submitted"
        in local.apply(CTL_BACKEND="slurm", PATH=f"{local.path}/bin:/bin").stderr
    )
    local.apply("--wait")


def test_state_is_private(local):
    local.job("a", command=["true"])
    local.apply("--wait")
    (environment,) = local.state.glob("runs/.ctl/*/environments/*")
    assert [stat.S_IMODE(each.stat().st_mode) for each in (local.state, local.state / "ctl.db", environment)] == [
        0o700,
        0o600,
        0o600,
    ]


def test_a_second_service_is_refused_and_a_crashed_one_replaced_at_once(local):
    first = local.serve()
    assert (
        f"ctl serve (process {first.pid} on {os.uname().nodename}) already serves" in local.ctl("serve", code=1).stderr
    )
    first.kill()
    first.wait()
    local.serve().terminate()

    store, now = local.store(), [time.time()]
    elsewhere = Lease(store, lambda: now[0], Holder("head2", 1, 1))
    local.until(lambda: elsewhere.acquire(is_service=True) is None)
    assert "process 1 on head2" in local.ctl("serve", code=1).stderr
    assert Lease(store, lambda: now[0] + 121).acquire() is None
    with pytest.raises(LeaseLost):
        elsewhere.check()


def test_the_lock_does_not_rest_on_fcntl(tmp_path):
    lock = str(tmp_path / "lock")
    os.symlink("head2 1 1", lock)
    with pytest.raises(Busy, match="process 1 on head2"), locked(lock, patience=0):
        pass
    with locked(lock, abandoned=0.01):
        assert os.readlink(lock).startswith(os.uname().nodename)


@contextlib.contextmanager
def webhook(answer):
    """Serves on loopback. `answer` is given each notice's text, and returns a status and headers."""

    class Hook(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            status, headers = answer(json.loads(self.rfile.read(int(self.headers["Content-Length"])))["text"])
            self.send_response(status)
            for header in headers.items():
                self.send_header(*header)
            self.end_headers()

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hook) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/s3cret"
        server.shutdown()


@pytest.mark.parametrize("with_service", [False, True])
def test_a_slow_webhook_that_limits_its_rate_gets_every_notice_once(local, with_service):
    received, asked = [], []

    def answer(text):
        asked.append(time.monotonic())
        time.sleep(0.4)
        if len(asked) == 3:
            return 429, {"Retry-After": "2"}
        received.append(text.split()[0])
        return 200, {}

    with webhook(answer) as url:
        for number in range(12):
            local.job(f"j{number}", command=["true"], notify={"webhook": url})
        if with_service:
            local.serve()
        local.apply("--wait")
        local.until(lambda: not with_service or not local.store().outbox())
        assert sorted(received) == sorted(f"job/j{number}" for number in range(12))
    assert asked[3] - asked[2] >= 2


@pytest.mark.parametrize("proxy", ["socks5://127.0.0.1:1", "nonsense://127.0.0.1:1"])
def test_an_installed_pass_has_the_shells_proxy_and_names_it_as_the_cause(local, proxy):
    local.env |= {"PATH": f"{local.path}/bin:{local.env['PATH']}", "NO_PROXY": "", "no_proxy": ""}
    local.write("bin/crontab", '#!/bin/sh\n[ "$1" = -l ] || cat >crontab').chmod(0o755)
    proxies = dict.fromkeys(("http_proxy", "HTTP_PROXY"), proxy)
    local.ctl("service", "install", "--cron", "--every", "1m", **proxies)
    when, line = (local.path / "crontab").read_text().splitlines()[1].split(" env ")
    assert when == "* * * * *" and proxy not in line
    with webhook(lambda _: (200, {})) as url:
        local.job("a", command=["true"], notify={"webhook": url})
        local.apply("--wait", **proxies)
        store = local.store()
        store.postpone([each.number for each in store.outbox()], 0)
        local.run("env", "-i", "sh", "-c", f"env {line}")
        assert [each.tries >= 2 for each in store.outbox()] == [True]
    assert "the webhook cannot be reached (" in local.ctl("events").stdout


def test_scrontab_keeps_the_users_options_and_knows_when_it_is_disabled(local):
    local.env["PATH"] = f"{local.path}/bin:{local.env['PATH']}"
    local.write("bin/scrontab", '#!/bin/sh\nif [ "$1" = -l ]; then cat table; else cat >table; fi').chmod(0o755)
    table = local.write("table", "")
    assert "--every takes 1m, 2m" in local.ctl("service", "install", "--scrontab", "--every", "45m", code=2).stderr
    local.ctl("service", "install", "--scrontab")
    table.write_text(table.read_text().replace("*/2", "#SCRON --account=mine\n#DISABLED: */2"))
    assert "is disabled" in local.ctl("service", "status", code=1).stderr
    local.ctl("service", "install", "--scrontab")
    assert "#SCRON --account=mine\n*/2" in table.read_text() and "scrontab" in local.ctl("service", "status").stdout


def test_a_command_says_whom_it_waits_for(local):
    local.job("a", command=["true"])
    with locked(str(local.state / "apply.lock")):
        waiting = local.start("apply", "specs")
        local.until(lambda: f"warning: waiting for process {os.getpid()}" in (local.path / "ctl.log").read_text())
    assert waiting.wait() == 0


def test_notifications_are_retried_and_outlast_their_controller(local):
    received, statuses = [], [500]

    def answer(text):
        status = statuses[0]
        received.extend([text] * (status == 200))
        return status, {}

    with webhook(answer) as url:
        local.write("hook", f"{url}\n")
        local.profile("default", notify={"webhook": {"file": "hook"}, "on": ["Failed", "Succeeded", "Restarted"]})
        local.job("a", command="echo '<!channel>'; exit 1", restart={"errors": 1, "backoff": "0"})
        local.sweep("s", template={"command": "true ${{ params.x }}"}, grid={"x": [1, 2]})
        local.apply("--wait", code=1)
        local.ctl("wait", "s")
        events = local.ctl("events").stdout
        assert "the webhook answered 500" in events and "s3cret" not in events and not received
        statuses[0] = 200
        local.serve()
        local.until(lambda: not local.store().outbox())
    assert sorted(received) == [
        "job/a Failed: exited with code 1: &lt;!channel&gt;; no restarts left (restart.errors: 1)",
        f"job/a Restarted: attempt 2 on {os.uname().nodename}",
        "sweep/s Succeeded: 2 succeeded",
    ]


def test_a_sweep_takes_its_webhook_from_its_profile(local):
    sweep = {"template": {"command": "true ${{ params.x }}"}, "grid": {"x": [1]}, "suspend": True}
    local.sweep("s", **sweep, notify={"on": ["Failed"]})
    assert "spec.notify.webhook: is required" in local.apply(code=1).stderr
    local.profile("default", notify={"webhook": {"file": "old"}})
    local.apply()
    local.ctl("apply", local.profile("default", notify={"webhook": {"file": "new"}}))
    assert local.store().sweeps.get("s").notify.data == {"webhook": {"file": "new"}, "on": ["Failed"]}
    assert local.get("s")["spec"]["notify"] == {"on": ["Failed"]}
    assert "sweep/s would be invalid: notify.webhook" in local.ctl("apply", local.profile("default"), code=1).stderr


def test_the_unit_passes_systemds_own_check(local):
    need_program("systemd-analyze")
    text = local.ctl(
        "service", "install", "--print", "--state", local.path / 'odd "%" $name', "--", "--listen", "8765"
    ).stdout
    assert local.run("systemd-analyze", "verify", local.write("ctl.service", text)).stderr.count("ctl.service") == 0
    assert "serve --listen 8765" in text
    local.ctl("service", "install", "--print", "--", "--lissen", code=2)


@pytest.mark.parametrize("kind", ["systemd", "cron", "scrontab"])
def test_install_status_and_uninstall(local, kind):
    """Against stand-ins, since the real programs would change the machine that runs the tests."""
    local.env |= {"PATH": f"{local.path}/bin:{local.env['PATH']}", "XDG_CONFIG_HOME": str(local.path)}
    local.write("bin/systemctl", '#!/bin/sh\necho "$@" >>calls; echo active').chmod(0o755)
    for name in ("crontab", "scrontab"):
        local.write(f"bin/{name}", f'#!/bin/sh\nif [ "$1" = -l ]; then cat {name}; else cat >{name}; fi').chmod(0o755)
        local.write(name, "@daily mine\n")
    for _ in range(2):
        installed = local.ctl("service", "install", *([] if kind == "systemd" else [f"--{kind}"]))
    status = local.ctl("service", "status", code=None).stdout
    if kind == "systemd":
        assert "--user enable ctl-" in (local.path / "calls").read_text() and "(active)" in status
        assert "lingering is off" in installed.stderr or os.listdir("/var/lib/systemd/linger")
    else:
        assert (local.path / kind.replace("cron", "crontab", kind == "cron")).read_text().count(
            " reconcile "
        ) == 1 and kind in status
    local.ctl("service", "uninstall")
    assert "nothing" in local.ctl("service", "status", code=1).stdout
    assert (local.path / "crontab").read_text() == (local.path / "scrontab").read_text() == "@daily mine\n"


@pytest.mark.parametrize("shell", ["bash", "zsh", "fish"])
def test_completion_knows_job_names(local, shell):
    need_program(shell)
    local.job("training", command=["true"])
    local.apply()
    local.run(shell, "-n", local.write("completion", local.ctl("completion", shell).stdout))
    words = {"COMP_WORDS": "ctl logs tr", "COMP_CWORD": "tr" if shell == "fish" else "2"}
    assert "training" in local.ctl(_CTL_COMPLETE=f"{shell}_complete", **words).stdout
