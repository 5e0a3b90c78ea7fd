#!/usr/bin/env python3
"""Nomad: one server with on-disk Raft state, one client, raw_exec batch jobs over the HTTP API."""

import contextlib
import http.client
import itertools
import json
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import common

NOMAD = common.PREFIX / "nomad/bin/nomad"
SLOT_MHZ = 1000
# Without root Nomad makes no cgroups: nothing is left on the host, and tasks start sooner.
UNPRIVILEGED: dict[str, Any] = {"user": "nobody", "group": 65534, "extra_groups": []}

# By default Nomad looks for cloud metadata services, Consul, Vault, Docker and updates.
AGENT = """
name      = "%(name)s"
data_dir  = "%(home)s/data"
log_level = "WARN"
bind_addr = "127.0.0.1"
disable_update_check        = true
disable_anonymous_signature = true
ports {
  http = %(http)d
}
advertise {
  http = "127.0.0.1"
  rpc  = "127.0.0.1"
  serf = "127.0.0.1"
}
consul {
  auto_advertise   = false
  server_auto_join = false
  client_auto_join = false
}
vault {
  enabled = false
}
# This plugin dials its socket at start-up even when driver.allowlist leaves it out.
plugin "docker" {
  config {
    endpoint = "unix://%(home)s/no-docker.sock"
  }
}
"""
SERVER = """
server {
  enabled          = true
  bootstrap_expect = 1
}
"""
CLIENT = """
client {
  enabled           = true
  servers           = ["127.0.0.1:4647"]
  network_interface = "lo"
  network_speed     = 1000
  cpu_total_compute = %(mhz)d
  gc_max_allocs     = 100000
  gc_disk_usage_threshold  = 99
  gc_inode_usage_threshold = 99
  options = {
    "fingerprint.denylist" = "env_aws,env_gce,env_azure,env_digitalocean,consul,vault"
    "driver.allowlist"     = "raw_exec"
  }
}
plugin "raw_exec" {
  config {
    enabled = true
  }
}
"""

job_numbers = itertools.count()


def api(path: str, body: object = None) -> tuple[Any, int]:
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", 4646, timeout=30)) as connection:
        connection.request("POST" if body else "GET", "/v1/" + path, json.dumps(body) if body else None)
        response = connection.getresponse()
        data = response.read()
        if response.status != 200:
            raise OSError(f"{path}: {response.status} {data!r}")
        return json.loads(data), int(response.getheader("X-Nomad-Index", "0"))


def answers(path: str) -> bool:
    try:
        return bool(api(path)[0])
    except OSError:
        return False


def run(count: int, argv: list[str]) -> None:
    name = f"job{next(job_numbers)}"
    api("jobs", {"Job": {"ID": name, "Type": "batch", "TaskGroups": [{
        "Name": "g",
        "Count": count,
        "RestartPolicy": {"Attempts": 0, "Mode": "fail"},
        "ReschedulePolicy": {"Attempts": 0, "Unlimited": False},
        "EphemeralDisk": {"SizeMB": 10},
        "Tasks": [{
            "Name": "t",
            "Driver": "raw_exec",
            "Config": {"command": argv[0], "args": argv[1:]},
            "Resources": {"CPU": SLOT_MHZ, "MemoryMB": 16},
            # No log collector process for each task: Nomad's fastest setting.
            "LogConfig": {"Disabled": True, "MaxFiles": 1, "MaxFileSizeMB": 1},
        }],
    }]}})
    index = 0

    def finished() -> bool:
        nonlocal index
        summary, index = api(f"job/{name}/summary?index={index}&wait=10s")  # a blocking query
        group = summary["Summary"]["g"]
        if group["Failed"] or group["Lost"]:
            raise RuntimeError(f"tasks failed: {group}")
        return bool(group["Complete"] >= count)

    common.wait_until(finished, name, timeout=900, interval=0)


def agent(directory: Path, name: str, http_port: int,
          role: str) -> contextlib.AbstractContextManager[subprocess.Popen[Any]]:
    home, config = directory / name, directory / f"{name}.hcl"
    home.mkdir()
    shutil.chown(home, UNPRIVILEGED["user"])
    config.write_text((AGENT + role) % {"name": name, "home": home, "http": http_port, "mhz": common.SLOTS * SLOT_MHZ})
    env = {"PATH": "/usr/bin:/bin:/usr/sbin:/sbin", "TMPDIR": str(home), "DOCKER_HOST": f"unix://{home}/no-docker.sock"}
    return common.daemon([NOMAD, "agent", "-config", config], directory / f"{name}.log", env=env, **UNPRIVILEGED)


@contextlib.contextmanager
def cluster(directory: Path) -> Iterator[tuple[common.Run, common.Pids]]:
    with agent(directory, "server", 4646, SERVER) as server:
        # A client that finds no leader backs off for seconds, so it starts second.
        common.wait_until(lambda: answers("status/leader"), "a leader")
        with agent(directory, "client", 5656, CLIENT) as client:
            yield run, lambda: {"server": server.pid, "worker": client.pid}


if __name__ == "__main__":
    args = common.parser(__doc__, samples=30, tasks=100).parse_args()
    common.require(NOMAD)
    common.isolate()
    version = common.output([NOMAD, "version"]).split()[1]
    common.report("nomad", version, common.measure(cluster, args))
