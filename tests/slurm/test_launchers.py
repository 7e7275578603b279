"""MPI, NUMA, containers, snapshots and imported scripts, for real."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support import REPOSITORY, need, need_program


def test_pmix_numactl_and_the_default_route(on_slurm):
    need_program("numactl")
    script = 'echo "$PMIX_RANK $GLOO_SOCKET_IFNAME"; numactl --show'
    spec = {"launcher": "srun", "resources": {"nodes": 2, "tasksPerNode": 2}, "slurm": {"mpi": "pmix"}}
    routed = re.search(r"^(\S+)\t00000000", Path("/proc/net/route").read_text(), re.M)
    on_slurm.job(
        "mpi", command=script, numa={"tasksPerDomain": 2}, interface="default-route" if routed else "lo", **spec
    )
    on_slurm.apply("--wait")
    log = on_slurm.ctl("logs", "mpi", "--rank", 3).stdout
    assert log.startswith(f"3 {routed[1] if routed else 'lo'}\n") and "policy: bind" in log


def test_apptainer_mounts_the_run_and_passes_on_the_warning(on_slurm, cluster, tmp_path):
    need_program("apptainer")
    image = tmp_path / "image"
    for program in map(shutil.which, ("bash", "sh", "sleep")):
        libraries = re.findall(r"(/\S+) \(", subprocess.run(["ldd", program], capture_output=True, text=True).stdout)
        for source, target in ((program, f"/bin/{Path(program).name}"), *zip(libraries, libraries, strict=True)):
            (image / target[1:]).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(source, image / target[1:])
    on_slurm.env["APPTAINER_NO_PRIVS"] = "1"  # for root, it would ask for capabilities that a test machine may lack
    script = """
[ ! -e /usr/bin/env ] && [ -d specs ] && [ "$INSIDE $WORD" = 'yes a $(b)' ]
[ "$CTL_ATTEMPT" = 1 ] || exit 0
trap 'echo saved >"$CTL_RUN_DIR/saved"; exit 0' TERM
echo >"$CTL_RUN_DIR/up"
while :; do sleep 1; done"""
    container = {"image": str(image), "runtime": "apptainer"}
    on_slurm.job(
        "boxed",
        command=script,
        container=container,
        taskSetup="export INSIDE=yes",
        env={"WORD": "a $(b)"},
        checkpoint={},
        slurm={"partition": "cancel"},
    )
    on_slurm.apply()
    on_slurm.until((on_slurm.folder("boxed") / "up").exists)
    inside = on_slurm.ctl("exec", "boxed", "--", "sh", "-c", '[ ! -e /usr/bin/env ] && echo "$WORD $CTL_ATTEMPT"')
    assert inside.stdout == "a $(b) 1\n"
    cluster.preempt()
    on_slurm.ctl("wait")
    assert on_slurm.outcomes("boxed") == ["Preempted", "Succeeded"]
    assert (on_slurm.folder("boxed") / "saved").exists()


def test_source_edited_while_queued_does_not_change_what_runs(on_slurm, cluster):
    on_slurm.write("say.sh", "echo committed")
    on_slurm.job("pinned", command=["bash", "say.sh"], code={"git": "."}, slurm={"sbatchArgs": ["--hold"]})
    on_slurm.commit()
    on_slurm.write("say.sh", "echo at apply")
    assert "uncommitted changes are included: say.sh" in on_slurm.apply().stderr
    on_slurm.write("say.sh", "echo later")
    on_slurm.commit()
    assert on_slurm.apply().stdout == "job/pinned unchanged\n"
    cluster.run("scontrol", "release", on_slurm.status("pinned")["slurmJobId"])
    on_slurm.ctl("wait")
    assert on_slurm.ctl("logs", "pinned").stdout == "at apply\n"


@pytest.mark.parametrize(
    ("script", "expected"), [("torchrun.sbatch", "sum of ranks: 1"), ("tasks.sbatch", "4 tasks on 2 nodes")]
)
def test_imported_scripts_run(on_slurm, script, expected):
    if "torchrun" in script:
        need(shutil.which("torchrun", path=on_slurm.env["PATH"]), "PyTorch")
    imported = on_slurm.ctl("import", REPOSITORY / "tests/programs" / script)
    assert "%x-%j.out was left out: logs go to the run folder" in imported.stderr
    on_slurm.write("specs/imported.yaml", imported.stdout)
    on_slurm.apply("--wait", **{"BASH_FUNC_module%%": '() { echo "module $*"; }'})
    log = on_slurm.ctl("logs", on_slurm.get()["items"][0]["metadata"]["name"]).stdout
    assert "module load" in log and expected in log
