"""Isolation, process handling and the measurements that every peer shares."""

import argparse
import contextlib
import json
import math
import os
import random
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NoReturn

Figures = dict[str, Any]
Run = Callable[[int, list[str]], float | None]
Pids = Callable[[], dict[str, int]]
Cluster = Callable[[Path], contextlib.AbstractContextManager[tuple[Run, Pids]]]

PREFIX = Path(os.environ.get("PEERS_PREFIX", Path(tempfile.gettempdir()) / "peers")).resolve()
HERE = Path(__file__).resolve().parent
BIN = HERE.parents[1] / "target/release"
DATA = PREFIX / "data"
TENFOLD_DATA = PREFIX / "data-tenfold"
EMPTY_TASKS = 10_000
SLOTS = 8
TRUE = ["/bin/true"]
now = time.perf_counter
running: list[subprocess.Popen[Any]] = []


def isolate(python: str | Path = sys.executable, limit_s: int = 1800) -> None:
    """Run this script again in new network, host-name and PID namespaces.

    Only loopback is up there, and the kernel ends whatever is left of the peer
    when the script exits or `limit_s` has passed.
    """
    if os.environ.get("PEERS_ISOLATED"):
        return
    if os.geteuid() != 0:
        sys.exit("run this as root: it creates namespaces")
    setup = 'ip link set lo up && hostname localhost && timeout --foreground -k 20 "$@"; exit $?'
    argv = ["unshare", "--net", "--uts", "--pid", "--fork", "--mount-proc", "--kill-child",
            "sh", "-c", setup, "sh", str(limit_s), require(python), "-B", *sys.argv]
    # A small fixed environment: no proxies or peer settings leak in, and tasks inherit little.
    env = {name: os.environ[name] for name in ("PATH", "TMPDIR", "JAVA_HOME") if name in os.environ}
    os.execvpe("unshare", argv, {**env, "LANG": "C.UTF-8", "PEERS_PREFIX": str(PREFIX), "PEERS_ISOLATED": "1"})


def require(path: str | Path) -> str:
    if not Path(path).exists():
        sys.exit(f"{path} is missing: see docs/performance.md")
    return str(path)


def parser(doc: str | None, samples: int, tasks: int) -> argparse.ArgumentParser:
    p = argparse.ArgumentParser(description=doc)
    p.add_argument("--starts", type=int, default=3, help="cold starts")
    p.add_argument("--samples", type=int, default=samples, help="single-task latency samples")
    p.add_argument("--tasks", type=int, default=tasks, help="tasks in each throughput run")
    p.add_argument("--runs", type=int, default=3, help="throughput runs")
    return p


def stop(*_: object) -> NoReturn:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # let the clean-up finish
    sys.exit("stopped or out of time")


@contextlib.contextmanager
def scratch() -> Iterator[Path]:
    """A temporary directory; the ends of the logs in it are shown on failure."""
    signal.signal(signal.SIGTERM, stop)
    with tempfile.TemporaryDirectory(prefix="peer-") as name:
        os.chmod(name, 0o755)
        try:
            yield Path(name)
        except BaseException:
            for log in sorted(Path(name).glob("*.log")):
                print(f"--- {log.name}\n{log.read_text(errors='replace')[-1500:]}", file=sys.stderr)
            raise


@contextlib.contextmanager
def daemon(argv: Sequence[object], log: Path, **popen: Any) -> Iterator[subprocess.Popen[Any]]:
    with open(log, "ab") as out:
        popen = {"stdin": subprocess.DEVNULL, "stdout": out, "stderr": out, **popen}
        proc = subprocess.Popen([str(a) for a in argv], cwd=log.parent, **popen)
    running.append(proc)
    try:
        yield proc
    finally:
        if proc in running:
            running.remove(proc)
        proc.terminate()
        try:
            proc.wait(10)
        except subprocess.TimeoutExpired:
            proc.kill()
            proc.wait()


def output(argv: Sequence[object], timeout: float = 600, cwd: Path | None = None, input: str | None = None) -> str:
    return subprocess.run([str(a) for a in argv], stdout=subprocess.PIPE, text=True, check=True,
                          timeout=timeout, cwd=cwd, input=input).stdout.strip()


def listening(port: int) -> bool:
    return bool(output(["ss", "--no-header", "--listening", "--tcp", "--numeric", f"sport = :{port}"]))


def wait_until(condition: Callable[[], object], what: str, timeout: float = 60, interval: float = 0.01) -> None:
    deadline = now() + timeout
    while not condition():
        if any(proc.poll() is not None for proc in running):
            raise RuntimeError(f"a daemon exited during the wait for {what}")
        if now() > deadline:
            raise TimeoutError(f"waited {timeout} s for {what}")
        time.sleep(interval)


def timed(action: Callable[..., object], *args: object) -> float:
    """An action that has another process do the work may return the seconds that this has measured."""
    start = now()
    own = action(*args)
    return own if isinstance(own, float) else now() - start


def memory_mib(pid: int) -> Figures:
    """Resident memory, and the part of it that is not mapped from files."""
    fields = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return {key: round(int(fields[name].split()[0]) / 1024, 1) for key, name in (("rss", "VmRSS"), ("anon", "RssAnon"))}


def cpu_seconds(pid: int) -> float:
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def load() -> Figures:
    """The load average, and how busy all cores are during half a second in which we do nothing."""
    def ticks() -> tuple[int, int]:
        values = [int(v) for v in Path("/proc/stat").read_text().split()[1:9]]
        return sum(values), values[3] + values[4]

    total0, idle0 = ticks()
    time.sleep(0.5)
    total1, idle1 = ticks()
    return {"load1": round(os.getloadavg()[0], 2), "busy_pct": round(100 - 100 * (idle1 - idle0) / (total1 - total0))}


def spread(values: list[float], digits: int = 3) -> Figures:
    return {"median": round(statistics.median(values), digits), "runs": [round(v, digits) for v in values]}


def percentiles_ms(seconds: list[float]) -> Figures:
    """p99 is by nearest rank, so with fewer than 100 samples it is the maximum."""
    ms = sorted(1000 * s for s in seconds)
    return {"n": len(ms), "min": round(ms[0], 2), "median": round(statistics.median(ms), 2),
            "p99": round(ms[math.ceil(0.99 * len(ms)) - 1], 2)}


def latency(run: Run, samples: int) -> Figures:
    before, pause, seconds = load(), random.Random(1), []
    for _ in range(samples):
        time.sleep(pause.uniform(0.05, 0.15))  # uneven, so as not to lock on to a peer's timers
        seconds.append(timed(run, 1, TRUE))
    return {**percentiles_ms(seconds), **before}


def throughput(run: Run, tasks: int, runs: int) -> Figures:
    before = load()
    return {"tasks": tasks, **spread([tasks / timed(run, tasks, TRUE) for _ in range(runs)], 1), **before}


def measure(cluster: Cluster, args: argparse.Namespace, extra: Callable[[Path], Figures] | None = None) -> Figures:
    """The standard figures for one scheduler.

    `cluster(directory)` is a context manager that starts the peer with empty state and
    yields `(run, pids)`. `run(n, argv)` submits n tasks, returns once the scheduler
    reports them all finished, and raises if one failed. `pids()` maps roles to process ids.
    `extra(directory)` may add figures of its own while the last cluster is still up.
    """
    before, starts = load(), []
    for attempt in range(1, args.starts + 1):
        with scratch() as directory:
            start = now()
            with cluster(directory) as (run, pids):
                run(1, TRUE)
                starts.append(now() - start)
                if attempt < args.starts:
                    continue
                time.sleep(3)
                return {
                    "slots": SLOTS,
                    "cold_start_s": {**spread(starts), **before},
                    "idle_mib": {role: memory_mib(pid) for role, pid in pids().items()},
                    "latency_ms": latency(run, args.samples),
                    "tasks_per_s": throughput(run, args.tasks, args.runs),
                    # Two waves of one second each, if the peer really has SLOTS slots.
                    "two_waves_s": round(timed(run, 2 * SLOTS, ["/bin/sleep", "1"]), 2),
                    **(extra(directory) if extra else {}),
                }
    sys.exit("--starts must be at least 1")


def report(peer: str, version: str, figures: Figures) -> None:
    """Print the JSON line. `unroutable` counts IPv4 attempts to reach anything but loopback."""
    names, values = (line.split() for line in Path("/proc/net/snmp").read_text().splitlines()[:2])
    print(json.dumps({"peer": peer, "version": version, "cores": os.cpu_count(), **figures,
                      "unroutable": int(values[names.index("OutNoRoutes")])}))
