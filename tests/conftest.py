import os

import pytest
from hypothesis import HealthCheck, settings

pytest.register_assert_rewrite("tests.support")

from tests.support import need, need_program  # noqa: E402
from tests.support.cluster import Cluster, NetfsCluster  # noqa: E402
from tests.support.project import Project  # noqa: E402

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=150, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

CLUSTERS = {
    "linuxproc": {},
    "cgroup": {"proctrack": "cgroup", "LIMIT_MEMORY": 1, "conf": "WaitTime=2"},
    "netfs": {"CLUSTER_NAME": "netfs"},
    "netfs, usual hold": {"requeue_delay": 120, "KILL_WAIT": 30},
    "usual hold": {"requeue_delay": 120, "conf": "MaxJobCount=12\nMinJobAge=2", "CLUSTER_NAME": "small"},
    "usual KillWait": {"KILL_WAIT": 30},
    "accounting": {"accounting": True, "conf": "AccountingStorageEnforce=limits\nMinJobAge=2"},
    "forgetful": {"conf": "MinJobAge=2\nMessageTimeout=3"},
}


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: not item.get_closest_marker("long"))  # or the last of them would run alone


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.when == "call" and report.failed and "cluster" in item.funcargs:
        report.sections.append(("Slurm", item.funcargs["cluster"].report()))
    return report


@pytest.fixture(scope="session")
def clusters():
    """Each kind starts when a test first asks for it, and is shared by the tests that follow in this process."""
    started = {}

    def get(kind):
        need_program("slurmctld")
        is_netfs = kind.startswith("netfs")
        if kind == "cgroup" or is_netfs:
            need(os.geteuid() == 0, "root, for cgroups and for the model of NFS")
        if is_netfs:
            need_program("fusermount3")
        if kind == "accounting":
            need_program("slurmdbd")
        if kind not in started:
            started[kind] = (NetfsCluster if is_netfs else Cluster)(**CLUSTERS[kind])
        return started[kind]

    yield get
    for cluster in started.values():
        cluster.close()


@pytest.fixture
def cluster(request, clusters):
    found = clusters(getattr(request, "param", "linuxproc"))
    yield found
    found.clear()


@pytest.fixture
def on_slurm(tmp_path, cluster):
    project = cluster.project(tmp_path / "project")
    yield project
    project.close()


@pytest.fixture
def local(tmp_path):
    project = Project(tmp_path / "project", {"CTL_BACKEND": "local", "SLURM_CONF": os.devnull})
    yield project
    project.close()


@pytest.fixture
def on_rest(on_slurm, cluster):
    need_program("slurmrestd")
    on_slurm.profile("default", backend="rest", rest={"url": cluster.url, "tokenCommand": "scontrol token"})
    return on_slurm


@pytest.fixture(params=["local", "on_slurm"])
def anywhere(request):
    return request.getfixturevalue(request.param)
