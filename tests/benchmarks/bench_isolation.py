#!/usr/bin/env python3
"""Tender's task rate with cgroups against that without, in runs that take turns."""

import argparse

import bench_tender
import clusters
import common


def rate(isolation: str, tasks: int) -> float:
    with common.scratch() as directory, bench_tender.cluster(directory, isolation) as (run, _):
        run(common.SLOTS, common.TRUE)
        return tasks / common.timed(run, tasks, common.TRUE)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=2000, help="tasks in each run")
    parser.add_argument("--pairs", type=int, default=11, help="pairs of runs")
    args = parser.parse_args()
    common.isolate()
    pairs = [(rate("none", args.tasks), rate("cgroups", args.tasks)) for _ in range(args.pairs)]
    clusters.report("tender-isolation", {
        "none_per_s": common.spread([plain for plain, _ in pairs], 0),
        "cgroups_per_s": common.spread([confined for _, confined in pairs], 0),
        "ratio": common.spread([confined / plain for plain, confined in pairs], 2),
    })
