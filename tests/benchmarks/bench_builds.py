#!/usr/bin/env python3
"""This build's rate of short tasks against another's.

Both clusters stay up and take short turns, so that a change in the machine's speed falls on both.
"""

import argparse
import contextlib
import statistics
from collections.abc import Iterator
from pathlib import Path

import clusters
import common


@contextlib.contextmanager
def cluster(build: Path, port: int, uses_own_cli: bool) -> Iterator[common.Run]:
    with common.scratch() as directory, clusters.Cluster(directory, port, build) as one:
        one.start_master()
        one.start_agent("--isolation", "none")
        run = one.run_job if uses_own_cli else one.start_client()
        run(common.SLOTS, common.TRUE)
        yield run


def ratio(ours: common.Run, theirs: common.Run, tasks: int) -> float:
    """The ratio of the rates in one round. Each build goes first once."""
    turns = [common.timed(run, tasks, common.TRUE) for run in (ours, theirs, theirs, ours)]
    return (turns[1] + turns[2]) / (turns[0] + turns[3])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path, help="a directory with the other build's tender-master and tender-agent")
    parser.add_argument("--tasks", type=int, default=1000, help="tasks in each turn")
    parser.add_argument("--rounds", type=int, default=50, help="rounds of four turns")
    parser.add_argument("--cli", action="store_true", help="submit with each build's own `tender run`")
    args = parser.parse_args()
    other = args.other.resolve()
    common.isolate()
    with cluster(common.BIN, 5050, args.cli) as ours, cluster(other, 5060, args.cli) as theirs:
        ratios = [ratio(ours, theirs, args.tasks) for _ in range(args.rounds)]
    clusters.report("tender-builds", {
        "ratio": common.spread(ratios, 3),
        "standard_error_of_mean": round(statistics.stdev(ratios) / len(ratios) ** 0.5, 3),
    })
