import pytest
from support import until

import tender


@pytest.fixture(scope="session")
def shared_cluster():
    with tender.LocalCluster(agents=2, resources="cpus:3;mem:8GiB") as cluster:
        yield cluster


@pytest.fixture
def cluster(shared_cluster, monkeypatch):
    """Two agents of three CPUs, which the test finds by default and must leave idle."""
    monkeypatch.setenv("TENDER_ACCESS", str(shared_cluster.access_file))
    yield shared_cluster
    until(lambda: not tender.Client(shared_cluster).tasks())


@pytest.fixture
def client(cluster):
    return tender.Client(cluster)
