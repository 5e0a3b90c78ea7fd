#!/usr/bin/env python3
"""Spark, Dask, the Python executor and an MPI gang on one shared cluster, and on equal static partitions of it.

The engines are real, and their tasks sleep, since few machines have the cluster's 16 cores. Each is a program of its
own, timed from its start to its exit. Starting the engines takes real CPU, which weighs less if the mix is stretched.
"""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path

import common
from common import Figures

PYTHON = common.PREFIX / "python/bin/python"
# When each program starts, in seconds. Each has one agent as its partition.
STARTS = {"Spark": 0, "Dask": 15, "MPI": 20, "Python": 30}
AGENT_CPUS = 4
TASKS, TASK_S, MPI_S = 160, 2, 20

# How many CPUs each engine holds, at each time.
Samples = list[tuple[float, dict[str, float]]]


def work(number: int) -> int:
    time.sleep(TASK_S)
    return number


def run_engine(stretch: int, engine: str, constraints: list[str]) -> None:
    """Does one engine's burst. In a partition it has a fixed size, as it would under a static manager."""
    import tender

    results: list[int]
    tasks = TASKS * stretch
    if engine == "Spark":
        import tender.spark

        conf = {"spark.executor.cores": 2, "spark.tender.pool": engine, "spark.tender.constraints": "".join(constraints)}
        fixed = {"spark.executor.instances": AGENT_CPUS // 2} if constraints else {}
        context = tender.spark.session(engine, {**conf, **fixed}).sparkContext
        results = context.parallelize(range(tasks), tasks).map(work).collect()
    elif engine == "Dask":
        import distributed
        import tender.dask

        cluster = tender.dask.TenderCluster(name=engine, pool=engine, cpus=2, constraints=constraints)
        with cluster, distributed.Client(cluster) as client:
            if constraints:
                cluster.scale(AGENT_CPUS // 2)
            else:
                cluster.adapt()
            results = client.gather(client.map(work, range(tasks)))
    elif engine == "Python":
        with tender.Executor(name=engine, pool=engine, constraints=constraints) as pool:
            results = list(pool.map(work, range(tasks)))
    else:
        rank = f"import time; from mpi4py import MPI; time.sleep({MPI_S * stretch})"
        rank += f"; assert MPI.COMM_WORLD.allreduce(1) == {AGENT_CPUS}"
        flags = ["--name", engine, "--pool", engine, "--count", AGENT_CPUS, *(f"--constraint={c}" for c in constraints)]
        common.output(["tender", "run", "--mpi", "--here", "--no-stdin", *flags, "--", PYTHON, "-c", rank])
        return
    assert results == list(range(tasks))


def run_mix(directory: Path, stretch: int, is_shared: bool) -> tuple[Figures, Samples]:
    import tender

    starts = {engine: start * stretch for engine, start in STARTS.items()}
    with tender.LocalCluster(len(STARTS), f"cpus:{AGENT_CPUS};mem:16GiB") as cluster:
        os.environ["TENDER_ACCESS"] = str(cluster.access_file)
        client, began = tender.Client(), common.now()
        programs: dict[str, subprocess.Popen[bytes]] = {}
        ends: dict[str, float] = {}
        samples: Samples = []
        while len(ends) < len(STARTS):
            clock = common.now() - began
            for agent, (engine, start) in enumerate(starts.items()):
                if engine not in programs and clock >= start:
                    constraints = [] if is_shared else [f"name=local-{agent}"]
                    with open(directory / f"{engine}.log", "ab") as log:
                        command = [sys.executable, __file__, f"--stretch={stretch}", "--engine", engine, *constraints]
                        programs[engine] = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
                elif engine in programs and engine not in ends and programs[engine].poll() is not None:
                    assert programs[engine].returncode == 0, f"{engine} has failed"
                    ends[engine] = clock
            frameworks = client.frameworks()
            samples.append((clock, {row["name"]: row["used"].get("cpus", 0) for row in frameworks}))
            time.sleep(0.25)
        listed = {engine: next(clock for clock, held in samples if engine in held) for engine in STARTS}
        served = {engine: next(clock for clock, held in samples if held.get(engine)) for engine in STARTS}
    return {
        "mix_s": round(max(ends.values()), 1),
        "engine_s": {engine: round(ends[engine] - start, 1) for engine, start in starts.items()},
        "first_room_s": {engine: round(served[engine] - listed[engine], 1) for engine in STARTS},
    }, samples


def plot(runs: dict[str, Samples], path: Path) -> None:
    from matplotlib import pyplot

    figure, panels = pyplot.subplots(len(runs), sharex=True, sharey=True, figsize=(9, 4.6), layout="constrained")
    for panel, (title, samples) in zip(panels, runs.items()):
        held = [[cpus.get(engine, 0) for _, cpus in samples] for engine in STARTS]
        colours = ["#e69f00", "#0072b2", "#cc79a7", "#009e73"]
        panel.stackplot([clock for clock, _ in samples], *held, labels=STARTS, colors=colours, step="post")
        panel.set_title(f"{title}: done after {samples[-1][0]:.0f} s", loc="left")
        panel.set(ylabel="CPUs held", xmargin=0, yticks=range(0, AGENT_CPUS * len(STARTS) + 1, AGENT_CPUS))
        panel.spines[["top", "right"]].set_visible(False)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right upper", frameon=False, reverse=True)
    panels[-1].set_xlabel("Seconds")
    figure.savefig(path, dpi=110)


def compare(stretch: int, picture: Path | None) -> Figures:
    with common.scratch() as directory:
        # The plugin is compiled once for each Spark, and not as part of either run.
        os.environ["HOME"] = str(directory)
        warm_up = "import tender, tender.spark; tender.spark.session(cluster=tender.LocalCluster())"
        common.output([PYTHON, "-c", warm_up])
        shared, of_shared = run_mix(directory, stretch, is_shared=True)
        static, of_static = run_mix(directory, stretch, is_shared=False)
    if picture:
        plot({"One shared cluster": of_shared, "Four static partitions": of_static}, picture)
    speedups = {engine: round(static["engine_s"][engine] / shared["engine_s"][engine], 2) for engine in STARTS}
    return {"shared": shared, "static": static, "speedup": {"mix": round(static["mix_s"] / shared["mix_s"], 2), **speedups}}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stretch", type=int, default=1, help="multiplies the starts and the length of each burst")
    parser.add_argument("--plot", type=Path, help="draw who held what, into this file")
    parser.add_argument("--engine", nargs="+", help=argparse.SUPPRESS)
    args = parser.parse_args()
    common.isolate(PYTHON)
    os.environ["PATH"] = f"{PYTHON.parent}:{os.environ['PATH']}"
    if args.engine:
        run_engine(args.stretch, args.engine[0], args.engine[1:])
    else:
        common.report("engines", common.output(["tender", "--version"]), compare(args.stretch, args.plot))
