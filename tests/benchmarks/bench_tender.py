#!/usr/bin/env python3
"""Tender: the release builds of the master and one agent, and a scheduler that stays connected."""

import contextlib
import time
from collections.abc import Iterator
from pathlib import Path

import clusters
import common

IDLE_SECONDS = 20
roles: dict[str, int] = {}


@contextlib.contextmanager
def cluster(directory: Path, isolation: str = "none") -> Iterator[tuple[common.Run, common.Pids]]:
    with clusters.Cluster(directory) as one:
        master, agent = one.start_master(), one.start_agent("--isolation", isolation)

        def pids() -> dict[str, int]:
            keeper = int(common.output(["ps", "-o", "pid=", "--ppid", agent.pid]))
            roles.update(master=master.pid, agent=agent.pid, keeper=keeper)
            return roles

        yield one.start_client(), pids


def idle_after_work(_: Path) -> common.Figures:
    """Each daemon's use of one core, and its memory, once all the tasks have run."""
    before = {role: common.cpu_seconds(pid) for role, pid in roles.items()}
    time.sleep(IDLE_SECONDS)
    used = {role: common.cpu_seconds(pid) - before[role] for role, pid in roles.items()}
    return {
        "idle_cpu_pct": {role: round(100 * seconds / IDLE_SECONDS, 2) for role, seconds in used.items()},
        "after_work_mib": {role: common.memory_mib(pid) for role, pid in roles.items()},
    }


if __name__ == "__main__":
    args = common.parser(__doc__, samples=200, tasks=2000).parse_args()
    common.isolate()
    clusters.report("tender", common.measure(cluster, args, idle_after_work))
