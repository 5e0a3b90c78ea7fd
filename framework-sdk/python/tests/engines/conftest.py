"""A master on this host, and two agents on hosts of their own. `isolated` has made the switch between them."""

import contextlib
import os
import subprocess
import tempfile
from pathlib import Path

import pytest
from sites import HOSTS, Site
from support import until


@pytest.fixture(scope="session")
def hosts():
    for name, address in HOSTS.items():
        for line in (
            f"netns add {name}",
            f"link add {name} up master switch type veth peer name wire netns {name}",
            f"-n {name} address add {address}/24 dev wire",
            f"-n {name} link set wire up",
            f"-n {name} link set lo up",
        ):
            subprocess.run(["ip", *line.split()], check=True)


@pytest.fixture(scope="session")
def second_address():
    """Another address of the master's host than the one that it would choose."""
    subprocess.run(["ip", "address", "add", "198.18.0.2/24", "dev", "switch"], check=True)
    return "198.18.0.2"


@pytest.fixture
def site(hosts, monkeypatch):
    """A new cluster with two CPUs on each agent, which the test finds by default and must leave idle."""
    with tempfile.TemporaryDirectory() as directory, contextlib.ExitStack() as processes:
        # Other users could enter the folders of a real cluster.
        os.chmod(directory, 0o755)
        site = Site(Path(directory), processes)
        monkeypatch.setenv("TENDER_ACCESS", str(site.access_file))
        monkeypatch.chdir(site.work)
        site.start_daemons()
        yield site
        until(lambda: not site.client.tasks())


def pytest_collection_modifyitems(items):
    for item in items:
        item.add_marker(pytest.mark.timeout(300))
