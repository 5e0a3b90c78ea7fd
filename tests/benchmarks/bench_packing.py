#!/usr/bin/env python3
"""How much of a cluster's GPUs each placement puts to use, in the experiment of Weng et al. (USENIX ATC 2023).

The directory must hold their openb trace, which is in data/csv of hkust-adsl/kubernetes-scheduler-simulator on GitHub.
"""

import argparse
import csv
import json
import random
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import common

OVERLOAD = 1.3
PLACEMENTS = ("binpack", "fragment-aware")
MIXES: dict[str, Callable[[float], bool]] = {"all": lambda gpus: True, "whole": lambda gpus: gpus >= 1}


@dataclass(frozen=True)
class Size:
    """Of a machine or a task."""

    milli_cpus: int
    mib: int
    gpus: float

    def __str__(self) -> str:
        return f"cpus:{self.milli_cpus / 1000};mem:{self.mib};gpus:{self.gpus}"


def read(path: Path, gpus: Callable[[dict[str, str]], float]) -> list[Size]:
    with path.open(newline="") as file:
        return [Size(int(row["cpu_milli"]), int(row["memory_mib"]), gpus(row)) for row in csv.DictReader(file)]


def arrivals(trace: list[Size], capacity: float, seed: int) -> list[Size]:
    """The trace in a random order, and then random tasks of it until the cluster is overloaded."""
    rng = random.Random(seed)
    tasks = rng.sample(trace, len(trace))
    room = OVERLOAD * capacity - sum(task.gpus for task in tasks)
    while room > 0:
        tasks.append(rng.choice(trace))
        room -= tasks[-1].gpus
    return tasks


def gpus_placed(tender: Path, machines: list[Size], tasks: list[Size], placement: str) -> float:
    """One task arrives each second, and none ends. As in the paper, anybody may share a GPU and nothing is held."""
    lines = [f'until = "{len(tasks)}s"', 'policy = "policy.toml"']
    lines += [f'[[agents]]\nname = "a{number}"\nresources = "{size}"' for number, size in enumerate(machines)]
    lines += [
        f'[[frameworks]]\nname = "t{number}"\nuser = "ana"\ntasks = 1\nresources = "{size}"\nstart = "{number}s"'
        for number, size in enumerate(tasks)
    ]
    with common.scratch() as directory:
        (directory / "scenario.toml").write_text("\n".join(lines))
        (directory / "policy.toml").write_text(f'placement = "{placement}"\ngpu_sharing = "all"\nhold_after = "never"')
        outcome = json.loads(common.output([tender, "simulate", "--json", directory / "scenario.toml"]))
    return sum(task.gpus for task, row in zip(tasks, outcome["frameworks"], strict=True) if row["running"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--tender", type=Path, default=common.BIN / "tender")
    args = parser.parse_args()
    nodes = read(args.directory / "openb_node_list_all_node.csv", lambda row: int(row["gpu"]))
    pods = read(
        args.directory / "openb_pod_list_default.csv", lambda row: int(row["num_gpu"]) * int(row["gpu_milli"]) / 1000
    )
    machines = [node for node in nodes if node.gpus]
    capacity = sum(machine.gpus for machine in machines)
    for mix, is_kept in MIXES.items():
        runs = [arrivals([pod for pod in pods if is_kept(pod.gpus)], capacity, 1 + seed) for seed in range(args.seeds)]
        for placement in PLACEMENTS:
            percents = [100 * gpus_placed(args.tender, machines, tasks, placement) / capacity for tasks in runs]
            figures = {"mean": sum(percents) / len(percents), "least": min(percents), "most": max(percents)}
            print(
                json.dumps({"mix": mix, "placement": placement} | {k: round(v, 2) for k, v in figures.items()}),
                flush=True,
            )


if __name__ == "__main__":
    main()
