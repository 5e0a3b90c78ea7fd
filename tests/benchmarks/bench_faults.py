#!/usr/bin/env python3
"""Tender under faults and overload: the release builds, with default settings."""

import contextlib
import statistics
import time
from collections.abc import Iterator

import clusters
import common
from clusters import Cluster, expect
from common import TRUE, Figures


@contextlib.contextmanager
def working(masters: int, port: int = 5050) -> Iterator[tuple[Cluster, common.Run]]:
    """Masters, one agent, and a scheduler that has run a task."""
    with clusters.cluster(masters, port) as cluster:
        cluster.start_agent()
        run = cluster.start_client()
        run(1, TRUE)
        yield cluster, run


def failover(kills: int) -> Figures:
    """From SIGKILL of the leader until a task that was asked for then has run."""
    seconds = []
    with working(3) as (three, run):
        for _ in range(kills):
            common.wait_until(lambda: three.states().count("follower") == 2, "two followers")
            time.sleep(3)  # for the agent and the scheduler to find the master that has come back
            leader = three.states().index("leader")
            start = common.now()
            clusters.kill(three.masters[leader])
            run(1, TRUE)
            seconds.append(common.now() - start)
            three.start_master(leader)
    return {**common.spread(seconds, 2), "worst": round(max(seconds), 2)}


def replication(tasks: int, runs: int) -> Figures:
    """Both clusters are up together and take turns, so that the machine's drift falls on both."""
    with working(1) as (_, on_one), working(3, port=5060) as (_, on_three):
        pairs = [[tasks / common.timed(run, tasks, TRUE) for run in (on_one, on_three)] for _ in range(runs)]
    return {"one_master": round(statistics.median(pair[0] for pair in pairs)),
            "three_masters": round(statistics.median(pair[1] for pair in pairs)),
            "ratio": common.spread([pair[1] / pair[0] for pair in pairs], 2)}


def bystander(nuisance: str | None, samples: int) -> Figures:
    with working(1) as (one, run):
        if nuisance:
            expect(one.talk_to("./load", nuisance), "subscribed")
        return common.latency(run, samples)


def churn(tasks: int, steps: int) -> Figures:
    """Memory, after each of so many equal parts of the tasks. They run in an executor."""
    memory: dict[str, list[float]] = {}
    with clusters.cluster() as one:
        agent, scheduler = one.start_agent(), one.talk_to("./load", "tasks", tasks // steps)
        for _ in range(steps):
            print(file=scheduler.stdin, flush=True)
            expect(scheduler, "done")
            for role, process in (("master", one.masters[0]), ("agent", agent), ("scheduler", scheduler)):
                memory.setdefault(role, []).append(common.memory_mib(process.pid)["rss"])
    return {"tasks": tasks, "rss_mib": memory}


if __name__ == "__main__":
    args = common.parser(__doc__, samples=100, tasks=2000).parse_args()
    common.isolate()
    clusters.report("tender-faults", {
        "failover_s": failover(kills=10),
        "tasks_per_s": replication(args.tasks, runs=11),
        "bystander_ms": {nuisance or "alone": bystander(nuisance, args.samples) for nuisance in (None, "flood", "deaf")},
        "churn": churn(tasks=1_000_000, steps=10),
    })
