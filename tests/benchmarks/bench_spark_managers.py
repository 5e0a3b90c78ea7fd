#!/usr/bin/env python3
"""One PySpark job on Tender and on Spark's standalone manager, each with its defaults and two executors of one core.

A cold run includes starting the cluster, and a warm one is the next job there. Tender's plugin is compiled beforehand.
"""

import argparse
import contextlib
import importlib.metadata
import os
from collections.abc import Iterator
from pathlib import Path

import common
from common import Figures

PYTHON = common.PREFIX / "python/bin/python"
JOB = """
from pyspark.sql import SparkSession
spark = SparkSession.builder.getOrCreate()
groups = spark.range(0, 20_000_000, 1, 8).selectExpr("id % 1000 as key").groupBy("key").count()
pairs = spark.sparkContext.range(1_000_000, numSlices=8).map(lambda n: (n % 10, 1)).reduceByKey(lambda a, b: a + b)
print(len(groups.collect()), sum(pairs.values().collect()))
"""


@contextlib.contextmanager
def tender(_: Path) -> Iterator[list[object]]:
    import tender

    with tender.LocalCluster(resources="cpus:2;mem:8GiB") as cluster:
        yield ["tender", "--access", cluster.access_file, "spark", "submit"]


@contextlib.contextmanager
def standalone(directory: Path) -> Iterator[list[object]]:
    url, deploy = "spark://127.0.0.1:7077", "org.apache.spark.deploy"
    worker = ["spark-class", f"{deploy}.worker.Worker", "--cores", 2, "--memory", "8g", "--work-dir", directory, url]
    with common.daemon(["spark-class", f"{deploy}.master.Master", "--host", "127.0.0.1"], directory / "master.log"):
        common.wait_until(lambda: common.listening(7077), "the master", interval=0.1)
        with common.daemon(worker, directory / "worker.log"):
            yield ["spark-submit", "--master", url, "--executor-cores", 1]


def measure(runs: int) -> Figures:
    seconds: dict[str, list[float]] = {}
    with common.scratch() as directory:
        os.environ.update(HOME=str(directory), PATH=f"{PYTHON.parent}:{os.environ['PATH']}")
        (directory / "job.py").write_text(JOB)
        common.output([PYTHON, "-c", "import tender, tender.spark; tender.spark.session(cluster=tender.LocalCluster())"])
        for manager in [tender, standalone] * runs:
            began = common.now()
            with manager(directory) as submit:
                for kind in ("cold", "warm"):
                    assert common.output([*submit, "job.py"], cwd=directory).splitlines()[-1] == "1000 1000000"
                    seconds.setdefault(f"{manager.__name__}_{kind}_s", []).append(common.now() - began)
                    began = common.now()
    return {name: common.spread(values, 1) for name, values in seconds.items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=3)
    args = parser.parse_args()
    common.isolate(PYTHON)
    common.report("spark-managers", importlib.metadata.version("pyspark"), measure(args.runs))
