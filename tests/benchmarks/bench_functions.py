#!/usr/bin/env python3
"""Python functions on two warm workers of one CPU each: the standard library's pool, Ray, Dask and Tender."""

import argparse
import concurrent.futures
import contextlib
import importlib.metadata
import os
import platform
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import common
from common import Figures

PYTHON = common.PREFIX / "python/bin/python"
WORKERS = 2
LARGE = 100 << 20

# How to submit one call, and how to gather the results of many.
Peer = tuple[Callable[[Any], Any], Callable[[list[Any]], Any]]


def echo(value: object) -> object:
    return value


@contextlib.contextmanager
def stdlib(_: Path) -> Iterator[Peer]:
    with concurrent.futures.ProcessPoolExecutor(WORKERS) as pool:
        yield lambda value: pool.submit(echo, value), lambda futures: [f.result() for f in futures]


@contextlib.contextmanager
def ray(directory: Path) -> Iterator[Peer]:
    os.environ.update(RAY_USAGE_STATS_ENABLED="0", HOME=str(directory))
    import ray

    ray.init(num_cpus=WORKERS, include_dashboard=False, _node_ip_address="127.0.0.1", _temp_dir=str(directory),
             object_store_memory=1 << 30, log_to_driver=False)
    try:
        yield ray.remote(echo).remote, ray.get
    finally:
        ray.shutdown()


@contextlib.contextmanager
def distributed(directory: Path) -> Iterator[Peer]:
    import distributed

    with distributed.Client(n_workers=WORKERS, threads_per_worker=1, host="127.0.0.1", dashboard_address=None,
                            local_directory=directory) as client:
        yield lambda value: client.submit(echo, value, pure=False), client.gather


@contextlib.contextmanager
def tender(_: Path) -> Iterator[Peer]:
    import tender

    with (
        tender.LocalCluster(resources=f"cpus:{WORKERS};mem:4GiB") as cluster,
        tender.Executor(WORKERS, cluster=cluster, mem="1GiB") as pool,
    ):
        yield lambda value: pool.submit(echo, value), lambda futures: [f.result() for f in futures]


def measure(peer: Callable[[Path], contextlib.AbstractContextManager[Peer]], args: argparse.Namespace) -> Figures:
    with common.scratch() as directory:
        start = common.now()
        with peer(directory) as (submit, gather):
            def calls(values: list[Any]) -> None:
                assert gather([submit(value) for value in values]) == values

            calls([0])
            cold = common.now() - start
            calls(list(range(500)))
            large = [os.urandom(LARGE)]
            return {
                "cold_start_s": round(cold, 3),
                **common.load(),
                "round_trip_ms": common.percentiles_ms([common.timed(calls, [n]) for n in range(args.samples)]),
                "calls_per_s": common.spread(
                    [args.calls / common.timed(calls, list(range(args.calls))) for _ in range(3)], 1),
                "echo_100_mib_s": common.spread([common.timed(calls, large) for _ in range(3)]),
            }


if __name__ == "__main__":
    peers = {peer.__name__: peer for peer in (stdlib, ray, distributed, tender)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=peers)
    parser.add_argument("--samples", type=int, default=300, help="single calls, one after another")
    parser.add_argument("--calls", type=int, default=5000, help="calls in each throughput run")
    args = parser.parse_args()
    common.isolate(PYTHON)
    package = {"tender": "tender-cluster"}.get(args.peer, args.peer)
    version = platform.python_version() if args.peer == "stdlib" else importlib.metadata.version(package)
    common.report(args.peer, version, measure(peers[args.peer], args))
