#!/usr/bin/env python3
"""How fast `tender run` passes its standard input on to a task, through the master, the agent and the keeper."""

import argparse
import subprocess
from pathlib import Path

import clusters
import common


def pipe(cluster: clusters.Cluster, size: int) -> None:
    run: list[str | Path] = [common.BIN / "tender", "--access", cluster.access, "run", "--", "wc", "--bytes"]
    with subprocess.Popen(["head", "--bytes", str(size), "/dev/zero"], stdout=subprocess.PIPE) as source:
        counted = subprocess.run(run, stdin=source.stdout, stdout=subprocess.PIPE, check=True).stdout
    assert int(counted) == size


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=1000, help="the size of the input")
    parser.add_argument("--runs", type=int, default=5)
    args = parser.parse_args()
    common.isolate()
    with clusters.cluster() as cluster:
        cluster.start_agent()
        pipe(cluster, 1)
        rates = [args.megabytes / common.timed(pipe, cluster, args.megabytes * 10**6) for _ in range(args.runs)]
    clusters.report("tender-stdin", {"mb_per_s": common.spread(rates, 0)})
