#!/usr/bin/env python3
"""Tender under faults and overload: the release builds, with default settings."""

import contextlib
import statistics
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

import common
from common import TRUE, Figures

Process = subprocess.Popen[str]


class Cluster(contextlib.ExitStack):
    """Masters, one agent, and a scheduler that stays connected."""

    def __init__(self, directory: Path, masters: int, port: int) -> None:
        super().__init__()
        self.directory, self.port = directory, port
        self.access = directory / "m0/access.toml"
        self.agent_access = directory / "m0/agent-access.toml"
        for name in ("load", "puppet"):
            (directory / name).symlink_to(common.require(common.BIN / "under-test"))
        self.masters: dict[int, Process] = {}
        for number in range(masters):
            self.start_master(number)
        self.agent = self.start(common.BIN / "tender-agent", "--dir", "agent", "--access", self.agent_access,
                                "--resources", f"cpus:{common.SLOTS}")
        self.client = self.talk_to(common.BIN / "bench-client")
        self.run(1, TRUE)

    def start(self, *argv: object, **popen: object) -> Process:
        return self.enter_context(common.daemon(argv, self.directory / "all.log", **popen))

    def talk_to(self, *argv: object, access: Path | None = None) -> Process:
        return self.start(*argv, env={"TENDER_ACCESS": str(access or self.access)}, stdin=subprocess.PIPE,
                          stdout=subprocess.PIPE, text=True)

    def start_master(self, number: int) -> None:
        join = ["--join", self.access] if number else []
        self.masters[number] = self.start(common.BIN / "tender-master", "--dir", f"m{number}", "--listen",
                                          f"127.0.0.1:{self.port + number}", *join)
        common.wait_until((self.directory / f"m{number}/access.toml").exists, "a master")

    def states(self) -> list[str]:
        table = common.output([common.BIN / "tender", "--access", self.access, "masters"])
        return [row.split()[1] for row in table.splitlines()[1:]]

    def run(self, count: int, argv: list[str]) -> None:
        print(count, *argv, sep="\t", file=self.client.stdin, flush=True)
        expect(self.client, "done")


def expect(process: Process, line: str) -> None:
    if not process.stdout or process.stdout.readline() != f"{line}\n":
        raise RuntimeError(f"{process.args!r} did not say {line!r}")


def kill(process: Process) -> None:
    process.kill()
    process.wait()
    common.running.remove(process)


@contextlib.contextmanager
def cluster(masters: int, port: int = 5050) -> Iterator[Cluster]:
    with common.scratch() as directory, Cluster(directory, masters, port) as started:
        yield started


def failover(kills: int) -> Figures:
    """From SIGKILL of the leader until a task that was asked for then has run."""
    seconds = []
    with cluster(3) as three:
        for _ in range(kills):
            common.wait_until(lambda: three.states().count("follower") == 2, "two followers")
            time.sleep(3)  # for the agent and the scheduler to find the master that has come back
            leader = three.states().index("leader")
            start = common.now()
            kill(three.masters[leader])
            three.run(1, TRUE)
            seconds.append(common.now() - start)
            three.start_master(leader)
    return {**common.spread(seconds, 2), "worst": round(max(seconds), 2)}


def replication(tasks: int, runs: int) -> Figures:
    """Both clusters are up together and take turns, so that the machine's drift falls on both."""
    with cluster(1) as one, cluster(3, port=5060) as three:
        pairs = [[tasks / common.timed(it.run, tasks, TRUE) for it in (one, three)] for _ in range(runs)]
    return {"one_master": round(statistics.median(pair[0] for pair in pairs)),
            "three_masters": round(statistics.median(pair[1] for pair in pairs)),
            "ratio": common.spread([pair[1] / pair[0] for pair in pairs], 2)}


def bystander(nuisance: str | None, samples: int) -> Figures:
    with cluster(1) as one:
        if nuisance:
            expect(one.talk_to("./load", nuisance), "subscribed")
        return common.latency(one.run, samples)


def storm(agents: int) -> Figures:
    """The master is killed and starts again under this many agents, which all come back at once."""
    with cluster(1) as one:
        swarm = one.talk_to("./load", "agents", agents, access=one.agent_access)
        expect(swarm, "all registered")
        kill(one.masters[0])
        start = common.now()
        one.start_master(0)
        one.run(1, TRUE)
        first_task = common.now() - start
        expect(swarm, "all registered")
        return {"agents": agents, "first_task_s": round(first_task, 2), "all_back_s": round(common.now() - start, 2)}


def churn(tasks: int, steps: int) -> Figures:
    """Memory, after each of so many equal parts of the tasks. They run in an executor."""
    memory: dict[str, list[float]] = {}
    with cluster(1) as one:
        scheduler = one.talk_to("./load", "tasks", tasks // steps)
        for _ in range(steps):
            print(file=scheduler.stdin, flush=True)
            expect(scheduler, "done")
            for role, process in (("master", one.masters[0]), ("agent", one.agent), ("scheduler", scheduler)):
                memory.setdefault(role, []).append(common.memory_mib(process.pid)["rss"])
    return {"tasks": tasks, "rss_mib": memory}


if __name__ == "__main__":
    args = common.parser(__doc__, samples=100, tasks=2000).parse_args()
    common.isolate()
    version = common.output([common.require(common.BIN / "tender-master"), "--version"]).split()[-1]
    common.report("tender", version, {
        "failover_s": failover(kills=10),
        "tasks_per_s": replication(args.tasks, runs=11),
        "bystander_ms": {nuisance or "alone": bystander(nuisance, args.samples) for nuisance in (None, "flood", "deaf")},
        "storm": storm(agents=5000),
        "churn": churn(tasks=1_000_000, steps=10),
    })
