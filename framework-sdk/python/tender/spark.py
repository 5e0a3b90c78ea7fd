"""Spark from a notebook or a script, with its executors on Tender."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pyspark
import pyspark.find_spark_home
from pyspark.sql import SparkSession

from tender import _environment, _lifetime, _program
from tender._cluster import Cluster, access_file
from tender._native import TenderError

__all__ = ["session"]


def session(name: str = "pyspark", conf: Mapping[str, Any] | None = None, *, cluster: Cluster = None) -> SparkSession:
    """Starts a `SparkSession`, or gives the one that an earlier call has started and that has not been stopped.

    Args:
        name: The name of the application, and of its framework.
        conf: Spark's settings, as in {"spark.executor.memory": "4g", "spark.tender.pool": "etl"}.
    """
    global _server
    settings, path = dict(conf or {}), access_file(cluster)
    context: Any = pyspark.SparkContext._active_spark_context
    if context is not None and context._jsc.sc().isStopped():
        # The plugin has stopped it, on losing its framework. Python's half does not know.
        context.stop()
        context = None
    if _server is None and pyspark.SparkContext._gateway is not None:
        raise TenderError("Spark has already been started in this process without Tender; restart the process")
    if context is not None and (_server is None or _server.access_file != path or context.master != _server.master):
        raise TenderError("Spark is running on another cluster; stop that session first")
    if _server is None or _server.access_file != path or not _server.is_open:
        _server = _Server(path)

    python = "python3" if "spark.tender.image" in settings else sys.executable
    python = settings.get("spark.pyspark.python") or os.environ.get("PYSPARK_PYTHON") or python
    builder = SparkSession.builder.config(map=settings).appName(name).master(_server.master)
    with _environment.changed({**_server.env, "PYSPARK_PYTHON": python, "TENDER_SPARK_PYTHON": "1"}):
        started: SparkSession = builder.config("spark.tender.bridge", _server.env["TENDER_SPARK_BRIDGE"]).getOrCreate()
    return started


class _Server:
    """The process through which this one's contexts reach a cluster."""

    def __init__(self, access_file: Path | None) -> None:
        self.access_file = access_file
        # The Spark that matters is the one which the imported pyspark will start.
        with _environment.changed({"SPARK_HOME": pyspark.find_spark_home._find_spark_home()}):
            self._helper = _program.Helper("spark-session", access_file)
        try:
            greeting = self._helper.read()
        except BaseException:
            self._helper.close()
            raise
        self.master: str = greeting["master"]
        self.env: dict[str, str] = greeting["env"]
        self.is_open = True
        _lifetime.add(self._close, access_file)

    def _close(self, _cut_short: bool) -> None:
        self.is_open = False
        _lifetime.remove(self._close)
        context: Any = pyspark.SparkContext._active_spark_context
        try:
            if context is not None and self is _server:
                if _lifetime.uncaught() is not None:
                    context._jsc.sc().stop(1)
                context.stop()
        finally:
            self._helper.close()


_server: _Server | None = None
