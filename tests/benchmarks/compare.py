#!/usr/bin/env python3
"""Builds Tender, measures it beside each peer that is installed, and prints Markdown tables."""

import argparse
import json
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import common
from common import Figures

SPARK = common.PREFIX / "spark/bin/python"
PYTHON = common.PREFIX / "python/bin/python"
PACKAGE = common.HERE.parents[1] / "framework-sdk/python"
EXECUTORS = {"tender": "Tender", "ray": "Ray", "distributed": "Dask", "stdlib": "ProcessPoolExecutor of Python"}
# Each is a script's arguments, and the program that it needs beside Tender. Rivals come close together in time.
RUNS: dict[str, tuple[str, str | Path | None]] = {
    "floor": ("bench_floor.py", None),
    "tender": ("bench_tender.py", None),
    "hyperqueue": ("bench_hyperqueue.py", common.PREFIX / "hyperqueue/bin/python"),
    "slurm": ("bench_slurm.py --samples 10 --tasks 48 --runs 1", "slurmctld"),
    "nomad": ("bench_nomad.py --samples 10 --runs 1", common.PREFIX / "nomad/bin/nomad"),
    "loop": ("bench_scale.py loop", None),
    "spark": ("bench_spark.py local --cold-runs 0", SPARK),
    "flint": ("bench_flint.py --runs 3", SPARK),
    **{f"functions-{peer}": (f"bench_functions.py {peer}", PYTHON) for peer in EXECUTORS},
    "crowd": ("bench_scale.py loop --agents 50000 --frameworks 1000 --held 500000 --seconds 15", None),
    "recovery-1000": ("bench_scale.py recovery --agents 1000", None),
    "recovery-10000": ("bench_scale.py recovery --agents 10000", None),
    "allocator": ("", None),
    "history": ("", None),
}
# Each run that has no script is this bench, in the package of the run's name.
BENCHES = {"allocator": "decisions", "history": "month"}
SCHEDULERS = {"tender": "Tender", "hyperqueue": "HyperQueue", "slurm": "Slurm", "nomad": "Nomad"}
PLACEMENTS = ("binpack", "spread")
RECOVERIES = {"election": "One of three takes over", "restart": "The only master restarts"}
HISTORY = {
    "written_per_s": "Records written a second",
    "disk_bytes_per_task": "Bytes of disk a task",
    "disk_bytes_per_task_of_array": "The same, with only large arrays",
    "mib_at_one_million": "MiB of memory at one million",
    "mib_at_ten_million": "MiB of memory at ten million",
    "list_array_ms": "Listing a job's 10,000 tasks, ms",
    "find_by_name_ms": "Finding a framework by its name, ms",
    "month_of_usage_ms": "A month's usage, ms",
}


class NotMeasured(Exception):
    pass


class Results(dict[str, Figures]):
    def __missing__(self, run: str) -> Figures:
        raise NotMeasured(run)


# What is compared, its value, and the least and the most that it should be.
Target = tuple[str, Callable[[], float], float | None, float | None]


def measure(name: str) -> Figures | None:
    script, program = RUNS[name]
    if program and not shutil.which(program):
        print(f"skipping {name}: {program} is missing", file=sys.stderr)
        return None
    print(f"measuring {name}", file=sys.stderr)
    if program == SPARK:
        for data, flags in ((common.DATA, []), (common.TENFOLD_DATA, ["--tenfold"])):
            if not (data / "expected.json").exists():
                common.output([SPARK, "-B", "gen_data.py", *flags], cwd=common.HERE)
    if name == "functions-tender":
        common.output([PYTHON, "-m", "pip", "install", "--quiet", PACKAGE], timeout=3600)
    if script:
        argv = [sys.executable, "-B", *script.split()]
    else:
        argv = ["cargo", "bench", "--quiet", "--package", f"tender-{name}", "--bench", BENCHES[name]]
    figures: Figures = json.loads(common.output(argv, timeout=1900, cwd=common.HERE))
    return figures


def number(value: float) -> str:
    return f"{float(f'{value:.3g}'):,.10g}"


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows]) + "\n"


def spawn_floor(floor: Figures) -> float:
    kinds = (floor["one_spawner_tasks_per_s"], floor["many_spawners_tasks_per_s"])
    return max(float(rate["median"]) for kind in kinds for rate in kind.values())


def best_rate(scheduler: Figures) -> float:
    """Slurm has several ways to run many tasks."""
    return max(float(rate["median"]) for key, rate in scheduler.items() if key.endswith("tasks_per_s"))


def spark_best(spark: Figures, job: str) -> float:
    return min(float(seconds) for form in spark if form.startswith(job) for seconds in spark[form]["warm_s"]["runs"])


def tables(results: Results) -> Iterator[str]:
    """Each has the rows that were measured."""
    rows = [[f"{title} {it['version']}", *map(number, [
        best_rate(it), it["latency_ms"]["median"], it["latency_ms"]["p99"], 1000 * it["cold_start_s"]["median"],
        sum(memory["rss"] for memory in it["idle_mib"].values())])]
        for name, title in SCHEDULERS.items() if (it := results.get(name))]
    if it := results.get("floor"):
        rows.append(["Bare loop", *map(number, [spawn_floor(it), it["latency_ms"]["median"], it["latency_ms"]["p99"]]),
                     "", ""])
    yield table(["Short tasks", "A second", "Median latency, ms", "99th percentile", "Cold start, ms", "Idle MiB"],
                rows)

    yield table(["Python functions", "Calls a second", "Round trip, ms", "100 MiB there and back, s", "Cold start, s"],
                [[f"{title} {it['version']}", *map(number, [
                    it["calls_per_s"]["median"], it["round_trip_ms"]["median"], it["echo_100_mib_s"]["median"],
                    it["cold_start_s"]])]
                 for peer, title in EXECUTORS.items() if (it := results.get(f"functions-{peer}"))])

    loops = [it for name in ("loop", "crowd") if (it := results.get(name))]
    yield table(["Emulated agents", "Frameworks", "Placement", "Tasks a second", "Master's µs a task"],
                [[number(it["agents"]), number(it["frameworks"]), placement,
                  *(number(it[placement][figure]["median"]) for figure in ("tasks_per_s", "master_us_per_task"))]
                 for it in loops for placement in PLACEMENTS])
    yield table(["Emulated agents", "Joining, s", "Idle master, % of a core", "KiB an agent", "KiB a running task"],
                [[number(it[figure]) if figure in it else ""
                  for figure in ("agents", "join_s", "idle_cpu_pct", "kib_per_agent", "kib_per_task")] for it in loops])
    yield table(["Recovery", "Emulated agents", "Running tasks", "Seconds", "Masters' CPU, s"],
                [[title, *map(number, [it["agents"], 10 * it["agents"], it[kind]["s"], it[kind]["cpu_s"]])]
                 for kind, title in RECOVERIES.items() for name, it in results.items() if name.startswith("recovery")])
    yield table(["Order", "µs a decision: 1,000 agents, 100 pools", "10,000 agents, 1,000 pools"],
                [[order, *map(number, costs)] for order, costs in results.get("allocator", {}).items()])
    yield table(["A history of ten million tasks", ""],
                [[title, number(results["history"][key])] for key, title in HISTORY.items() if "history" in results])

    flint, spark = results.get("flint", {}), results.get("spark")

    def cell(job: str) -> str:
        return f"{number(flint[job]['whole_s']['median'])} s, {flint[job]['peak_mib']} MiB" if job in flint else ""

    yield table(["Job", "Spark", "Flint", "Flint, ten times the input"],
                [[job, f"{number(spark_best(spark, job))} s" if spark else "", cell(job), cell(f"{job}_tenfold")]
                 for job in ("wordcount", "pagerank", "empty") if flint or spark])


def targets(results: Results) -> Iterator[Target]:
    def median(name: str, figure: str) -> float:
        return float(results[name][figure]["median"])

    def ratio(figure: str, first: str, second: str) -> Callable[[], float]:
        return lambda: median(first, figure) / median(second, figure)

    def flint(job: str) -> float:
        return float(results["flint"][job]["whole_s"]["median"])

    def loop(name: str, placement: str, figure: str) -> float:
        return float(results[name][placement][figure]["median"])

    def history(figure: str) -> float:
        return float(results["history"][figure])

    def of_placement(name: str) -> Target:
        return (f"The master's CPU a task with 50,000, over that with 500, {name}",
                lambda: loop("crowd", name, "master_us_per_task") / loop("loop", name, "master_us_per_task"), None, 2)

    def of_recovery(kind: str) -> Target:
        return (f"{RECOVERIES[kind]}: the time with 10,000 agents, over that with 1,000",
                lambda: results["recovery-10000"][kind]["s"] / results["recovery-1000"][kind]["s"], None, 10)

    def of_job(job: str) -> Iterator[Target]:
        yield f"Spark's time over Flint's, {job}", lambda: spark_best(results["spark"], job) / flint(job), 5, None
        yield f"Flint's time for ten times the input, {job}", lambda: flint(f"{job}_tenfold") / flint(job), None, 12

    yield "Short tasks a second, over HyperQueue's", ratio("tasks_per_s", "tender", "hyperqueue"), 2, None
    yield ("The same, over the bare loop's",
           lambda: best_rate(results["tender"]) / spawn_floor(results["floor"]), 0.5, None)
    yield "Median latency, over HyperQueue's", ratio("latency_ms", "tender", "hyperqueue"), None, 0.5
    yield "Cold start, over Slurm's", ratio("cold_start_s", "tender", "slurm"), None, 1
    yield ("The offer loop's rate with 500 emulated agents, over Spark's of empty tasks",
           lambda: loop("loop", "binpack", "tasks_per_s") * spark_best(results["spark"], "empty") / common.EMPTY_TASKS,
           50, None)
    yield from map(of_placement, PLACEMENTS)
    yield "KiB an agent", lambda: float(results["crowd"]["kib_per_agent"]), None, 80
    yield "KiB a running task", lambda: float(results["crowd"]["kib_per_task"]), None, 1
    yield from map(of_recovery, RECOVERIES)
    yield ("A decision in the large cluster over one in the small, under the worst order",
           lambda: max(float(large / small) for small, large in results["allocator"].values()), None, 2)
    yield "Listing a job's tasks among ten million, ms", lambda: history("list_array_ms"), None, 1000
    yield "A month's usage of ten million tasks, ms", lambda: history("month_of_usage_ms"), None, 1000
    yield "Bytes of history for a task of a large array", lambda: history("disk_bytes_per_task_of_array"), None, 200
    yield ("The history's memory at ten million tasks, over that at one million",
           lambda: history("mib_at_ten_million") / history("mib_at_one_million"), None, 1.5)
    yield from of_job("wordcount")
    yield from of_job("pagerank")
    executors = "functions-tender", "functions-ray"
    yield "Python's calls a second, over Ray's", ratio("calls_per_s", *executors), 5, None
    yield "A call's round trip, over Ray's", ratio("round_trip_ms", *executors), None, 1
    yield "100 MiB there and back, over Ray's", ratio("echo_100_mib_s", *executors), None, 1.5
    yield ("From no cluster to the first result, over Ray's",
           lambda: results[executors[0]]["cold_start_s"] / results[executors[1]]["cold_start_s"], None, 0.2)


def verdict(target: Target) -> list[str]:
    what, value_of, least, most = target
    bound = f"at least {least}" if least else f"at most {most}"
    try:
        value = value_of()
    except NotMeasured:
        return [what, bound, "", "not measured"]
    return [what, bound, number(value), "met" if (least or value) <= value <= (most or value) else "**missed**"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=RUNS, default=RUNS, metavar="RUN", help=", ".join(RUNS))
    parser.add_argument("--json", type=Path, default=common.BIN.parent / "benchmarks.json", help="for every figure")
    args = parser.parse_args()
    subprocess.run(["cargo", "build", "--release", "--workspace"], cwd=common.HERE, check=True)
    measured = Results()
    for run in args.only:
        if result := measure(run):
            measured[run] = result
            args.json.write_text(json.dumps(measured, indent=1))
    verdicts = table(["Target", "Bound", "Measured", ""], [verdict(target) for target in targets(measured)])
    print(verdicts, *(text for text in tables(measured) if text.count("\n") > 2), sep="\n", end="")
