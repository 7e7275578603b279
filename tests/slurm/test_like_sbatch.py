"""The same script under plain sbatch and under ctl."""

import sys

import pytest

from tests.support import need_program


def under_both(project, cluster, script, *arguments):
    """Return the lines that the script wrote to $OUT under sbatch, once it has written the same under ctl."""
    path, written = project.write("job.sbatch", script), []
    for way in ("sbatch", "ctl"):
        out = project.env["OUT"] = str(project.write(f"{way}.out", ""))
        if way == "sbatch":
            project.run("sbatch", "-o", "/dev/null", path, *arguments)
        else:
            project.write("specs/job.yaml", project.ctl("import", path, "--", *arguments).stdout)
            project.apply()
        project.until(lambda: not cluster.queue())
        with open(out) as file:
            written.append(sorted(file.read().splitlines()))
    assert written[1] == written[0], project.report()
    return written[0]


ARRAY = "echo $SLURM_ARRAY_TASK_{ID,MIN,MAX,COUNT,STEP} ${SLURM_ARRAY_JOB_ID:+set} >>$OUT"
SCRIPTS = {
    "array": (f"#!/bin/bash\n#SBATCH --array=1-7:3%2\n{ARRAY}", ["1 1 7 3 3 set", "4 1 7 3 3 set", "7 1 7 3 3 set"]),
    "one index": (f"#!/bin/bash\n#SBATCH -a 5\n{ARRAY}", ["5 5 5 1 1 set"]),
    "zsh": ("#!/bin/zsh\na=(x y); echo $a[1] >>$OUT", ["x"]),
    "csh": ("#!/bin/csh\nset a = (x y)\necho $a[2] >>$OUT", ["y"]),
    "python": (
        f"#!{sys.executable}\nimport os, sys\nprint(sys.argv[1:], file=open(os.environ['OUT'], 'a'))",
        ["['a b', 'c']"],
    ),
    "flags": ("#!/bin/bash -eu\necho before >>$OUT\necho $UNSET\necho after >>$OUT", ["before"]),
    "no flags": ('#!/bin/bash\nfalse | true; false\ncat <<END | tr " " . >>$OUT\n$1/$2  \nEND', ["a.b/c.."]),
    "gres": (
        "#!/bin/bash\n#SBATCH --gres=gpu:2 -n2 -N1\nfor n in 1 2; do srun --exact -n1 --gpus=1 bash -c "
        "'echo $CUDA_VISIBLE_DEVICES >>$OUT; until [ $(wc -l <$OUT) = 2 ]; do sleep 0.2; done' & done; wait",
        ["0", "1"],
    ),
    "input and pbs": (
        "#!/bin/bash\n#PBS -N My_Job\n#PBS -l nodes=2:ppn=2,walltime=00:05:00\n#SBATCH --input=job.sbatch\n"
        "echo $(head -1) $SLURM_JOB_NAME $SLURM_NNODES $SLURM_NTASKS $(squeue -hj $SLURM_JOB_ID -o %l) >>$OUT",
        ["#!/bin/bash My_Job 2 4 5:00"],
    ),
    "itself": (
        "#!/bin/bash\n#SBATCH -J plain\necho $SLURM_JOB_NAME $(grep -c needle $0) $(pgrep -cf needle-$$) "
        "$([ $SLURM_SUBMIT_DIR = $PWD ] && echo here) $(pgrep -f 'needle-[$]' | wc -l) >>$OUT",
        ["plain 1 0 here 0"],
    ),
}


@pytest.mark.parametrize("name", SCRIPTS)
def test_a_script_does_the_same(on_slurm, cluster, name):
    if name.endswith("sh"):
        need_program(name)
    script, expected = SCRIPTS[name]
    assert under_both(on_slurm, cluster, script, "a b", "c") == expected


@pytest.mark.parametrize("cluster", ["linuxproc", "cgroup"], indirect=True)
def test_scancel_ends_a_script_where_it_stands(on_slurm, cluster):
    """Plain sbatch nearly always does too. But Slurm signals one process at a time, and the script can get ahead."""
    out = on_slurm.write("out", "")
    script = on_slurm.write("job.sbatch", f"#!/bin/bash\necho training >>{out}\nsleep 600\necho 'rm -r out' >>{out}")
    on_slurm.write("specs/job.yaml", on_slurm.ctl("import", script).stdout)
    on_slurm.apply()
    on_slurm.until(out.read_text)
    cluster.run("scancel", *cluster.queue())
    on_slurm.until(lambda: not cluster.queue())
    assert out.read_text() == "training\n"


def test_a_signal_for_the_shell_spares_the_program_and_restarts_nothing(on_slurm, cluster):
    script = (
        "#!/bin/bash\n#SBATCH --signal=B:USR1@110 -t 2\ntrap 'sleep 1; kill -0 $! && echo alive >>$OUT; exit' USR1\n"
        "sleep 600 & wait"
    )
    assert under_both(on_slurm, cluster, script) == ["alive"]
    assert on_slurm.outcomes("job") == ["TimeLimit"]


def test_singletons_take_turns(on_slurm, cluster):
    script = "#!/bin/bash\n#SBATCH -a 1-2 -d singleton\necho in >>turns; sleep 1; echo out >>turns"
    on_slurm.write("specs/job.yaml", on_slurm.ctl("import", on_slurm.write("job.sbatch", script)).stdout)
    on_slurm.apply("--wait")
    assert (on_slurm.path / "turns").read_text().split() == ["in", "out"] * 2


@pytest.mark.parametrize("project", ["on_slurm", "on_rest"])
def test_the_shells_settings_and_limits_reach_a_job_that_a_service_submits(request, project):
    project = request.getfixturevalue(project)
    project.serve()
    project.job(
        "a", command="echo $(ulimit -Sn) $(umask) $SLURM_MPI_TYPE $PMIX_MCA_gds $SRUN_CPUS_PER_TASK $PMIX_RANK."
    )
    settings = {"SLURM_MPI_TYPE": "none", "PMIX_MCA_gds": "hash", "SRUN_CPUS_PER_TASK": "1", "PMIX_RANK": "3"}
    said = project.run(
        "bash", "-c", "ulimit -Sn 321; umask 027; ctl apply specs --wait", SLURM_CLUSTERS="x", **settings
    )
    assert "SLURM_CLUSTERS in this shell would override" in said.stderr
    assert project.ctl("logs", "a").stdout == "321 0027 none hash 1 .\n"


def test_torchrun_gets_a_cpu_for_each_worker_and_the_users_port(on_slurm, cluster):
    torchrun = on_slurm.write(
        "bin/torchrun", "#!/bin/sh\necho $SLURM_CPUS_ON_NODE $PET_NPROC_PER_NODE $PET_MASTER_PORT"
    )
    torchrun.chmod(0o755)
    on_slurm.env["PATH"] = f"{torchrun.parent}:{on_slurm.env['PATH']}"
    for name, default, expected in (("plain", "", "4 4 1234\n"), ("generous", "DefCpuPerGPU=2", "8 4 1234\n")):
        cluster.run(
            "scontrol",
            "create",
            f"PartitionName={name}",
            "Nodes=n[1-4]",
            *([f"JobDefaults={default}"] if default else []),
        )
        spec = {"resources": {"gpusPerNode": 4}, "env": {"MASTER_PORT": 1234}, "slurm": {"partition": name}}
        on_slurm.job(name, command=["train.py"], launcher="torchrun", **spec)
        on_slurm.apply("--wait")
        assert on_slurm.ctl("logs", name).stdout == expected


@pytest.mark.parametrize("cluster", ["netfs"], indirect=True)
def test_the_master_is_rank_zeros_host_wherever_the_batch_script_runs(on_slurm, cluster):
    cluster.run(
        "scontrol", "update", "nodename=n4", "AvailableFeatures=volta32gb,last", "ActiveFeatures=volta32gb,last"
    )
    slurm = {"sbatchArgs": ["--nodelist=n1,n4", "--batch=last"], "constraint": "volta32gb|last"}
    script = "echo $(hostname) $MASTER_ADDR $CTL_MASTER_ADDR"
    on_slurm.job("a", command=script, setup="hostname", launcher="srun", resources={"nodes": 2}, slurm=slurm)
    on_slurm.apply("--wait")
    assert on_slurm.ctl("logs", "a").stdout == "n4\nn1 n1 n1\n"


@pytest.mark.parametrize("cluster", ["cgroup"], indirect=True)
def test_ranks_that_finish_far_apart_outlast_a_sites_wait_time(on_slurm):
    on_slurm.job("a", command="sleep $((RANK * 6)); echo done", launcher="srun", resources={"tasksPerNode": 2})
    on_slurm.apply("--wait")
    assert on_slurm.ctl("logs", "a", "--rank", 1).stdout == "done\n"


def test_a_pools_trial_has_what_its_node_set(on_slurm):
    template = {
        "command": "echo $TMPDIR $CUDA_VISIBLE_DEVICES $ROCR_VISIBLE_DEVICES ${SLURM_JOB_ID:-none} ${{ params.x }}"
    }
    on_slurm.env.pop("TMPDIR", None)
    on_slurm.sweep(
        "s", template=template | {"resources": {"gpusPerNode": 1}}, grid={"x": [1, 2]}, pool={"gpusPerNode": 2}
    )
    on_slurm.apply("--wait")
    assert [on_slurm.ctl("logs", run.job).stdout for run in on_slurm.trials("s")] == [
        "/tmp 0 0 none 1\n",
        "/tmp 1 1 none 2\n",
    ]
