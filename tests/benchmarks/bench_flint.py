#!/usr/bin/env python3
"""Flint on a private cluster of 2 executors. Every time is of a whole command, and every answer is checked."""

import argparse
import json
import math
import os
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

import clusters
import common

OPTIONS = ["--local", "2", "--quiet"]
INPUTS = {"wordcount": "words.txt", "pagerank": "edges.txt"}
# PageRank prints rounded ranks.
TOLERANCE = 1e-6


def summary(printed: str) -> list[float]:
    """The number of keys, the sum of the values and the largest, as gen_data.py gives them."""
    values = [float(line.split("\t")[-1]) for line in printed.splitlines()]
    return [len(values), math.fsum(values), max(values)]


def whole_command(argv: Sequence[object], expected: Sequence[float]) -> tuple[float, float]:
    """Its seconds, and the most MiB that any one of its processes has had resident."""
    with tempfile.TemporaryFile("w+") as printed, tempfile.NamedTemporaryFile("r") as peak:
        start = common.now()
        # A child of this process would begin with its peak.
        subprocess.run(["time", "--format=%M", "--output", peak.name, *map(str, argv)], stdout=printed, check=True)
        seconds = common.now() - start
        printed.seek(0, os.SEEK_SET)
        answer = summary(printed.read())
        if not all(math.isclose(got, right, rel_tol=TOLERANCE) for got, right in zip(answer, expected, strict=True)):
            raise RuntimeError(f"{argv}: got {answer}, expected {expected}")
        return seconds, int(peak.read()) / 1024


def job(name: str, data: Path) -> tuple[list[object], list[float]]:
    expected = json.loads(Path(common.require(data / "expected.json")).read_text())
    return [common.BIN / "flint", *OPTIONS, name, data / INPUTS[name]], expected[name]


def summed_up(runs: Sequence[tuple[float, float]]) -> common.Figures:
    return {"whole_s": common.spread([seconds for seconds, _ in runs]), "peak_mib": round(max(mib for _, mib in runs))}


def data_jobs(runs: int) -> common.Figures:
    """The two sizes of input take turns, so that the machine's drift falls on both."""
    tasks = common.EMPTY_TASKS
    empty = [whole_command([common.BIN / "bench-flint", *OPTIONS, tasks], [1, tasks, tasks]) for _ in range(runs)]
    figures = {**common.load(), "empty": summed_up(empty)}
    for name in INPUTS:
        pairs = [[whole_command(*job(name, data)) for data in (common.DATA, common.TENFOLD_DATA)] for _ in range(runs)]
        figures[name], figures[f"{name}_tenfold"] = (summed_up(each) for each in zip(*pairs))
    return figures


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5, help="runs of each job")
    args = parser.parse_args()
    common.isolate()
    clusters.report("flint-local", data_jobs(args.runs))
