#!/usr/bin/env python3
"""Flint on a private cluster of 2 executors. Every time is of a whole command, and every answer is checked."""

import argparse
import json
import math
from collections.abc import Sequence
from pathlib import Path

import common

OPTIONS = ["--local", "2", "--quiet"]
# PageRank prints rounded ranks.
TOLERANCE = 1e-6


def summary(printed: str) -> list[float]:
    """The number of keys, the sum of the values and the largest, as gen_data.py gives them."""
    values = [float(line.split("\t")[-1]) for line in printed.splitlines()]
    return [len(values), math.fsum(values), max(values)]


def whole_command(argv: Sequence[object], expected: Sequence[float]) -> float:
    start = common.now()
    printed = common.output(argv)
    seconds = common.now() - start
    answer = summary(printed)
    if not all(math.isclose(got, right, rel_tol=TOLERANCE) for got, right in zip(answer, expected, strict=True)):
        raise RuntimeError(f"{argv}: got {answer}, expected {expected}")
    return seconds


def data_jobs(runs: int) -> common.Figures:
    expected = json.loads(Path(common.require(common.DATA / "expected.json")).read_text())
    flint, tasks = common.require(common.BIN / "flint"), common.EMPTY_TASKS
    jobs: dict[str, tuple[list[object], list[float]]] = {
        "empty": ([common.require(common.BIN / "bench-flint"), *OPTIONS, tasks], [1, tasks, tasks]),
        "wordcount": ([flint, *OPTIONS, "wordcount", common.DATA / "words.txt"], expected["wordcount"]),
        "pagerank": ([flint, *OPTIONS, "pagerank", common.DATA / "edges.txt"], expected["pagerank"]),
    }
    figures: common.Figures = {}
    for name, job in jobs.items():
        before = common.load()
        figures[name] = {"whole_s": {**common.spread([whole_command(*job) for _ in range(runs)]), **before}}
    figures["empty"]["tasks_per_s"] = round(tasks / figures["empty"]["whole_s"]["median"])
    return figures


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5, help="runs of each job")
    args = parser.parse_args()
    common.isolate()
    version = common.output([common.require(common.BIN / "flint"), "--version"]).split()[-1]
    common.report("flint-local", version, data_jobs(args.runs))
