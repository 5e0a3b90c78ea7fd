#!/usr/bin/env python3
"""Tender: the release builds of the master and one agent, and a scheduler that stays connected."""

import contextlib
import os
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

import common

IDLE_SECONDS = 20
roles: dict[str, int] = {}


@contextlib.contextmanager
def cluster(directory: Path, isolation: str = "none") -> Iterator[tuple[common.Run, common.Pids]]:
    state = directory / "master"
    with contextlib.ExitStack() as stack:

        def start(program: str, *args: object, **popen: object) -> subprocess.Popen[str]:
            argv = [common.require(common.BIN / program), *args]
            return stack.enter_context(common.daemon(argv, directory / f"{program}.log", **popen))

        master = start("tender-master", "--dir", state)
        common.wait_until((state / "access.toml").exists, "the master", interval=0.002)
        resources = f"cpus:{common.SLOTS}"
        agent = start("tender-agent", "--dir", directory / "agent", "--access", state / "agent-access.toml",
                      "--resources", resources, "--isolation", isolation)
        client = start("bench-client", env={"TENDER_ACCESS": str(state / "access.toml")}, stdin=subprocess.PIPE,
                       stdout=subprocess.PIPE, text=True)

        def run(count: int, argv: list[str]) -> None:
            print(count, *argv, sep="\t", file=client.stdin, flush=True)
            if not client.stdout or client.stdout.readline() != "done\n":
                raise RuntimeError("tasks failed")

        def pids() -> dict[str, int]:
            keeper = int(common.output(["ps", "-o", "pid=", "--ppid", agent.pid]))
            roles.update(master=master.pid, agent=agent.pid, keeper=keeper)
            return roles

        yield run, pids


def cpu_seconds(pid: int) -> float:
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def idle_after_work(_: Path) -> common.Figures:
    """Each daemon's use of one core, and its memory, once all the tasks have run."""
    before = {role: cpu_seconds(pid) for role, pid in roles.items()}
    time.sleep(IDLE_SECONDS)
    used = {role: cpu_seconds(pid) - before[role] for role, pid in roles.items()}
    return {
        "idle_cpu_pct": {role: round(100 * seconds / IDLE_SECONDS, 2) for role, seconds in used.items()},
        "after_work_mib": {role: common.memory_mib(pid) for role, pid in roles.items()},
    }


if __name__ == "__main__":
    args = common.parser(__doc__, samples=200, tasks=2000).parse_args()
    common.isolate()
    version = common.output([common.require(common.BIN / "tender-master"), "--version"]).split()[-1]
    common.report("tender", version, common.measure(cluster, args, idle_after_work))
