#!/usr/bin/env python3
"""The real master with emulated agents, which speak the real protocol, each on a connection of its own.
Modes: `loop` (tasks that end at once, and the master's memory) and `recovery` (a new leader)."""

import argparse
import json
import time

import clusters
import common
from clusters import Process, started
from common import Figures

AGENT = "cpus:32;mem:128GiB;disk:1TiB;ports:[31000-32000]"
WARM_UP_S = 5
# Two rounds of the slowest heartbeat.
IDLE_S = 24


def window(master: Process, crowd: Process, seconds: float) -> tuple[float, float]:
    """Tasks a second, and the master's microseconds of CPU for each."""
    tasks, cpu, start = started(crowd), common.cpu_seconds(master.pid), common.now()
    time.sleep(seconds)
    tasks = started(crowd) - tasks
    return tasks / (common.now() - start), 1e6 * (common.cpu_seconds(master.pid) - cpu) / tasks


def offer_loop(args: argparse.Namespace) -> Figures:
    """Memory is measured first: later, running tasks would fit in what ended ones have left."""
    with clusters.cluster() as one:
        master = one.masters[0]

        def kib() -> float:
            return 1024 * float(common.memory_mib(master.pid)["anon"])

        empty, start = kib(), common.now()
        one.emulate(args.agents, AGENT)
        figures: Figures = {"agents": args.agents, "frameworks": args.frameworks, "held": args.held,
                            "join_s": round(common.now() - start, 1)}
        cpu = common.cpu_seconds(master.pid)
        time.sleep(IDLE_S)
        figures["idle_cpu_pct"] = round(100 * (common.cpu_seconds(master.pid) - cpu) / IDLE_S, 1)
        with_agents = kib()
        figures["kib_per_agent"] = round((with_agents - empty) / args.agents, 1)
        if args.held:
            holders = one.hold(10, args.held)
            figures["kib_per_task"] = round((kib() - with_agents) / args.held, 2)
            clusters.kill(holders)
            for framework in json.loads(one.tender("frameworks", "--json")):
                one.tender("kill", framework["id"])
            common.wait_until(lambda: not json.loads(one.tender("tasks", "--json")), "their end", interval=1)

        crowd = one.crowd(args.frameworks, args.tasks_each, "true")
        started(crowd)
        # Packed, the tasks keep few agents busy. Spread, they take as many as they can.
        for placement in ("binpack", "spread"):
            (one.directory / "policy.toml").write_text(f'placement = "{placement}"')
            one.tender("policy", "apply", one.directory / "policy.toml")
            time.sleep(WARM_UP_S)
            windows = [window(master, crowd, args.seconds) for _ in range(args.runs)]
            figures[placement] = {"tasks_per_s": common.spread([rate for rate, _ in windows], 0),
                                  "master_us_per_task": common.spread([cost for _, cost in windows], 1)}
        figures["master_mib"] = round(kib() / 1024)
        if "disconnected" in "".join(line for line in (one.directory / "all.log").open() if "agent" in line):
            raise RuntimeError("agents have lost their connections")
        return figures


def recovery(agents: int, masters: int) -> Figures:
    """From SIGKILL of the leader until every agent has told the next of its ten tasks."""
    with clusters.cluster(masters) as cluster:
        swarm, tasks = cluster.emulate(agents, AGENT), 10 * agents
        cluster.hold(10, tasks)
        time.sleep(3 + agents * (masters - 1) / 1000)  # for the agents to reach the followers too
        leader = cluster.states().index("leader")
        old = cluster.masters.pop(leader)

        def cpu() -> float:
            return sum(common.cpu_seconds(master.pid) for master in cluster.masters.values())

        start, cpu_before = common.now(), cpu()
        clusters.kill(old)
        if masters == 1:
            cluster.start_master()
        clusters.expect(swarm, "all registered")
        figures = {"s": round(common.now() - start, 2), "cpu_s": round(cpu() - cpu_before, 2)}
        running = sum(framework["running"] for framework in json.loads(cluster.tender("frameworks", "--json")))
        if running != tasks:
            raise RuntimeError(f"the new leader knows of {running} tasks, and not {tasks}")
        return figures


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mode", choices=["loop", "recovery"])
    parser.add_argument("--agents", type=int, default=500)
    parser.add_argument("--frameworks", type=int, default=100)
    parser.add_argument("--tasks-each", type=int, default=160, help="tasks that each framework keeps going")
    parser.add_argument("--held", type=int, default=0, help="running tasks whose memory is measured")
    parser.add_argument("--seconds", type=float, default=5, help="length of each run")
    parser.add_argument("--runs", type=int, default=3)
    args = parser.parse_args()
    common.isolate()
    clusters.report(f"tender-{args.mode}", offer_loop(args) if args.mode == "loop" else {
        "agents": args.agents,
        "election": recovery(args.agents, masters=3),
        "restart": recovery(args.agents, masters=1),
    })
