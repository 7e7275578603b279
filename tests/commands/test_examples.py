"""The examples that stand in for public launch scripts, against those scripts' own figures."""

import json

import pytest
import yaml

from controller.model import profiles
from controller.model.definition import Profile
from controller.model.resolve import request
from controller.model.spec.job import JobSpec
from controller.model.spec.profile import Match, ProfileSpec
from tests.support import EXAMPLES

OWNED = ("--parsable", "--job-name", "--chdir", "--output", "--open-mode", "--export", "--requeue")


def render(project, *paths, **env):
    items = json.loads(project.ctl("render", *paths, "-o", "json", **env).stdout)["items"]
    return [{**item, "asked": [flag for flag in item["sbatch"] if not flag.startswith(OWNED)]} for item in items]


def test_xformers(local):
    (job,) = render(local, EXAMPLES / "xformers")
    assert job["asked"] == [
        "--nodes=1",
        "--ntasks-per-node=1",
        "--cpus-per-task=10",
        "--gpus-per-node=1",
        "--time=2800",
        "--partition=a100",
    ]
    assert "--job-name=lra.<token>" in job["sbatch"] and "/xformers/submitit/lra-" in job["runDir"]
    assert job["restart"] == {
        "signal": "USR2",
        "lead": 120,
        "preemptions": None,
        "timeouts": 30,
        "nodeFailures": 10,
        "errors": 0,
    }
    assert (
        json.loads(job["env"]["CTL_PYTHON_CALL"])["args"]["dist_url"] == f"file://{job['runDir']}/.ctl/init/attempt-1"
    )
    assert "RANK" not in job["env"]


def test_mdetr(local):
    for job in render(local, EXAMPLES / "mdetr"):
        assert job["asked"] == [
            "--nodes=4",
            "--ntasks-per-node=8",
            "--cpus-per-task=10",
            "--gpus-per-node=8",
            "--mem-per-gpu=45G",
            "--time=4300",
            "--mail-type=END",
        ]
        wanted = {
            "CUBLAS_WORKSPACE_CONFIG": ":4096:8",
            "MDETR_CPU_REDUCE": "1",
            "GLOO_SOCKET_IFNAME": "<default route's interface>",
        }
        assert wanted.items() <= job["env"].items()
        assert json.loads(job["env"]["CTL_PYTHON_CALL"])["args"]["resume"] is None


@pytest.mark.parametrize(
    ("name", "machine", "root", "flags"),
    [
        ("aws", ("5.15.0-1-aws", "rsc1"), "/checkpoints/", {"--partition=learnlab", "--cpus-per-task=12"}),
        ("rsc", ("5.15.0", "rsc1"), "/checkpoint/dino/", {"--partition=learn", "--cpus-per-task=12", "--mem=0"}),
        ("fair", ("5.15.0", "login"), "/checkpoint/", {"--partition=learnlab", "--cpus-per-task=10", "--mem=0"}),
    ],
)
def test_dinov2(local, name, machine, root, flags):
    known = {
        each["metadata"]["name"]: Profile(each["metadata"]["name"], ProfileSpec(each["spec"]))
        for each in yaml.safe_load_all((EXAMPLES / "dinov2/clusters.yaml").read_text())
    }
    assert profiles.detect(known, Match(dict(zip(("kernelRelease", "hostname"), machine, strict=True)))) == name
    (job,) = render(local, EXAMPLES / "dinov2", CTL_PROFILE=name)
    assert {flag for flag in job["asked"] if flag.startswith(("--partition", "--cpus", "--mem"))} == flags
    assert job["runDir"].startswith(root)


@pytest.mark.parametrize(("gpu", "tasks", "domain"), [("h100", 8, 4), ("b200", 8, 4), ("gb200", 4, 2)])
def test_nemo(local, gpu, tasks, domain):
    spec = local.write(
        "specs/x.yaml", (EXAMPLES / "nemo/pretrain.yaml").read_text().replace("profile: gb200", f"profile: {gpu}")
    )
    (job,) = render(local, EXAMPLES / "nemo/machines.yaml", spec)
    asked = {
        "--nodes=32",
        f"--ntasks-per-node={tasks}",
        "--mem=0",
        "--time=30",
        "--partition=batch",
        "--account=research",
        "--network=sharp",
        "--exclusive",
    }
    assert set(job["asked"]) == asked | ({"--segment=16"} if gpu == "gb200" else set())
    srun = dict(flag.split("=", 1) for flag in job["srun"])
    assert (srun["--mpi"], srun["--container-image"], srun["--container-workdir"]) == (
        "pmix",
        "nvcr.io/nvidia/nemo:dev",
        job["workingDir"],
    )
    assert {f"{path}:{path}" for path in ("/scratch/nemo", job["runDir"], job["workingDir"])} <= set(
        srun["--container-mounts"].split(",")
    )
    assert (
        f"ulimit -c 0\nexec numactl --cpunodebind=$((0 / {domain})) --membind=$((0 / {domain})) " in job["command"][4]
    )

    env = dict.fromkeys(
        ["TORCH_NCCL_AVOID_RECORD_STREAMS", "NVTE_FLASH_ATTN", "NVTE_FUSED_ATTN", "NEMO_LOG_MEMORY_USAGE"], "1"
    )
    env |= {
        "TRANSFORMERS_OFFLINE": "0",
        "TOKENIZERS_PARALLELISM": "False",
        "NCCL_NVLS_ENABLE": "0",
        "NEMORUN_HOME": job["runDir"],
    }
    env |= {"NEMO_HOME": "/scratch/nemo", "HF_TOKEN": "<from ~/.hf/token>", "WANDB_API_KEY": "<from ~/.wandb/key>"}
    env |= {} if gpu == "b200" else {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"}
    env |= {"NCCL_NET_GDR_LEVEL": "PHB", "NCCL_NET_GDR_C2C": "1"} if gpu == "gb200" else {}
    assert {
        name: value
        for name, value in job["env"].items()
        if not name.startswith(("CTL_", "MASTER")) and not name.endswith(("RANK", "SIZE"))
    } == env


def test_segments():
    sizes = [
        request(
            JobSpec({"resources": {"nodes": nodes, "gpusPerNode": 4}, "slurm": {"segment": "auto"}}), {}, "me"
        ).segment
        for nodes in (18, 19, 20, 32, 72)
    ]
    assert sizes == [0, 1, 10, 16, 18]
