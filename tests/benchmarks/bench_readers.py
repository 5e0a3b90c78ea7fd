#!/usr/bin/env python3
"""What ten open dashboards cost a master that is as busy as it can be."""

import contextlib
import http.client
import itertools
import statistics
import threading
import time
import tomllib
from collections import defaultdict
from collections.abc import Iterator

import clusters
import common
from clusters import Process, started
from common import Figures

AGENTS, HELD_TASKS, FRAMEWORKS, TASKS_EACH, READERS = 10_000, 100_000, 100, 160, 10
REFRESH_S, WINDOW_S, PAIRS = 2, 4, 10
# What each page of the dashboard asks for at a refresh.
PAGES = {
    "overview": ["summary", "history?span=5m", "frameworks?sort=share&limit=6",
                 "frameworks?sort=pending&waiting=true&why=true&limit=6", "masters", "policy"],
    "pools": ["pools?limit=100", "summary", "policy"],
    "frameworks": ["frameworks?sort=newest&why=true&limit=50", "summary"],
    "agents": ["agents?limit=50", "summary", "heat-map"],
    "tasks": ["tasks?sort=newest&limit=100"],
}


class Readers:
    """They take the pages in turn, and are spread evenly over the time between two refreshes."""

    def __init__(self, port: int, token: str) -> None:
        self.port, self.headers = port, {"Authorization": f"Bearer {token}"}
        self.seconds: dict[str, list[float]] = defaultdict(list)
        self.failures: list[Exception] = []

    def get(self, connection: http.client.HTTPConnection, route: str) -> bytes:
        connection.request("GET", f"/api/v1/{route}", headers=self.headers)
        response = connection.getresponse()
        if response.status != 200:
            raise RuntimeError(f"{route}: {response.read()!r}")
        return response.read()

    def connect(self) -> contextlib.closing[http.client.HTTPConnection]:
        return contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=30))

    def poll(self, route: str, due: float, stop: threading.Event) -> None:
        try:
            with self.connect() as connection:
                while not stop.wait(max(0, due - common.now())):
                    self.seconds[route].append(common.timed(self.get, connection, route))
                    due += REFRESH_S
        except (OSError, RuntimeError, http.client.HTTPException) as failure:
            self.failures.append(failure)

    @contextlib.contextmanager
    def polling(self) -> Iterator[None]:
        """As in a browser, a page's requests are made together."""
        stop, start = threading.Event(), common.now()
        threads = [threading.Thread(target=self.poll, args=(route, start + REFRESH_S * number / READERS, stop))
                   for number, routes in zip(range(READERS), itertools.cycle(PAGES.values())) for route in routes]
        for thread in threads:
            thread.start()
        yield
        stop.set()
        for thread in threads:
            thread.join()
        if self.failures:
            raise self.failures[0]


def rate(frameworks: Process) -> float:
    before, start = started(frameworks), common.now()
    time.sleep(WINDOW_S)
    return (started(frameworks) - before) / (common.now() - start)


def measure() -> Figures:
    """Windows with and without readers take turns, so that the machine's drift falls on both."""
    with clusters.cluster() as one:
        one.emulate(AGENTS, "cpus:16;mem:64GiB")
        readers = Readers(one.port, tomllib.loads(one.access.read_text())["token"])
        one.hold(10, HELD_TASKS)
        frameworks = one.crowd(FRAMEWORKS, TASKS_EACH, "true")
        started(frameworks)
        pairs = []
        for _ in range(PAIRS):
            time.sleep(WINDOW_S)  # for the master to finish what the readers have started
            alone = rate(frameworks)
            with readers.polling():
                time.sleep(REFRESH_S)
                pairs.append((alone, rate(frameworks)))
    ratios = [with_readers / alone for alone, with_readers in pairs]
    alone, with_readers = (statistics.mean(rates) for rates in zip(*pairs))
    return {"tasks_per_s": {"alone": round(alone), "with_readers": round(with_readers)},
            "ratio": round(with_readers / alone, 3),
            "standard_error": round(statistics.stdev(ratios) / PAIRS ** 0.5, 3),
            "answer_ms": {route: common.percentiles_ms(seconds) for route, seconds in readers.seconds.items()}}


if __name__ == "__main__":
    common.isolate()
    clusters.report("tender-readers", measure())
