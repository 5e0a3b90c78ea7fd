"""A private Ray cluster, with its nodes on Tender."""

import _thread
import contextlib
import enum
import math
import secrets
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import ray
from ray.core.generated.autoscaler_pb2 import DrainNodeReason

from tender import _environment, _lifetime
from tender._bridge import PINNED, Bridge, Options
from tender._native import TenderError

__all__ = ["cluster"]

# How often Ray's nodes are looked at, in seconds.
_STEP = 0.25
# How long the first nodes are waited for before the user is told.
_JOIN_PATIENCE = 30
# The stages in which an actor may be on a node, in their order, so that one that moves on meanwhile is still seen.
_LIVE_STAGES = ("PENDING_CREATION", "RESTARTING", "ALIVE")


@contextlib.contextmanager
def cluster(
    workers: int = 1,
    *,
    min_workers: int | None = None,
    name: str = "ray",
    init: Mapping[str, Any] | None = None,
    **options: Any,
) -> Iterator[Any]:
    """Runs a Ray cluster for the length of a `with` block, and connects this process to it.

    Its head runs beside this process and takes no work. Nodes that are lost are replaced, and one that Tender wants
    back takes no more work and leaves once it is idle. Only processes that have this run's token can connect.

    Args:
        workers: How many nodes it has, each of which is a task.
        min_workers: How many must have joined before the block begins. The default is all.
        name: The framework's name.
        init: Further arguments for `ray.init`, such as `runtime_env`.
        options: Those of an `Executor`: cluster, pool, priority, labels, cpus, mem (by default 2GiB), gpus, constraints,
            python, image, binds, here, env, secrets and files. `host` is where nodes can reach this machine.

    Yields:
        What `ray.init` has returned.
    """
    least = workers if min_workers is None else min_workers
    if not 0 <= least <= workers or workers < 1:
        raise ValueError("workers must be at least 1, and no less than min_workers")
    if ray.is_initialized():
        raise TenderError("Ray is already connected in this process; call ray.shutdown() first")
    settings = Options(name=name, **options)
    variables = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(), "RAY_USAGE_STATS_ENABLED": "0"}

    with contextlib.ExitStack() as stack:
        stack.callback(_reread_variables)
        stack.enter_context(_environment.changed(variables))
        _reread_variables()
        directory = stack.enter_context(_directory())
        stack.callback(ray.shutdown)
        bridge = Bridge(settings)
        nodes = _Nodes(bridge)
        stack.push(lambda _kind, error, _traceback: nodes.close(error))

        head = {"num_cpus": 0, "num_gpus": 0, "include_dashboard": False, "_memory": 0}
        context = ray.init("local", **{**head, "_node_ip_address": bridge.host, "_temp_dir": directory, **(init or {})})
        variables |= {
            "TENDER_RAY_HEAD": context.address_info["gcs_address"],
            "TENDER_RAY_GPUS": str(math.ceil(settings.gpus)),
        }
        bridge.define(Path(__file__).with_name("_ray_node.py").read_text(), variables)
        nodes.start(workers)
        nodes.wait_for(least)
        yield context


@contextlib.contextmanager
def _directory() -> Iterator[str]:
    """A private directory, which is removed even if this process is killed. The head then takes a moment to follow."""
    path = tempfile.mkdtemp(prefix="ray-")
    script = 'read -r _ || sleep 3; rm -rf "$0"'
    janitor = subprocess.Popen(["sh", "-c", script, path], stdin=subprocess.PIPE, start_new_session=True)
    try:
        yield path
    finally:
        janitor.communicate(b"\n")


class _Load(enum.IntEnum):
    """What a node is doing. One that has actors or objects would not leave by being drained."""

    IDLE = 0
    TASKS = 1
    STATE = PINNED


def _look() -> dict[int, tuple[str, _Load]]:
    """Ray's id and the load of each worker that is alive."""
    state = ray._private.state
    free = state.available_resources_per_node()
    actors = [actor for stage in _LIVE_STAGES for actor in state.actors(actor_state_name=stage).values()]
    with_actors = {actor["Address"]["NodeID"] for actor in actors}
    workers = {}
    for node in ray.nodes():
        number, node_id = node["NodeName"].partition("worker-")[2], node["NodeID"]
        if node["Alive"] and number.isdigit():
            used = {kind for kind, total in node["Resources"].items() if free.get(node_id, {}).get(kind, 0) < total}
            has_state = node_id in with_actors or "object_store_memory" in used
            workers[int(number)] = node_id, _Load.STATE if has_state else _Load(bool(used))
    return workers


def _reread_variables() -> None:
    """Ray reads its settings and its token once, which may have been when it was imported."""
    ray._raylet.Config.initialize("")
    ray._raylet.AuthenticationTokenLoader.instance().reset_cache()


class _Nodes:
    """Keeps Tender and Ray in step about the nodes, on threads of its own."""

    def __init__(self, bridge: Bridge) -> None:
        self._bridge = bridge
        self._changed = threading.Condition()
        self._is_closed = False
        # Whether the main thread is within the block, where only an interruption can end a wait for Ray.
        self._is_interruptible = False
        self._failure: TenderError | None = None
        self._joined: dict[int, tuple[str, _Load]] = {}
        # The seconds that each worker which Tender wants back has left, if it has a deadline.
        self._recalled: dict[int, float | None] = {}
        self._follower = threading.Thread(target=self._follow, name="tender-ray", daemon=True)

    def start(self, workers: int) -> None:
        self._bridge.send("want", workers=workers)
        threading.Thread(target=self._listen, name="tender-ray-reports", daemon=True).start()
        self._follower.start()

    def wait_for(self, workers: int) -> None:
        with self._changed:
            if not self._changed.wait_for(lambda: self._failure or len(self._joined) >= workers, _JOIN_PATIENCE):
                joined = f"{len(self._joined)} of {workers} Ray nodes have joined"
                print(f"tender: {joined}; see `tender why {self._bridge.id}`, or lower min_workers", file=sys.stderr)
                self._changed.wait_for(lambda: self._failure or len(self._joined) >= workers)
            if self._failure:
                raise self._failure
            self._is_interruptible = threading.current_thread() is threading.main_thread()

    def close(self, error: BaseException | None) -> None:
        """Ends the framework as this exception says, and raises the cause if that is the loss of every node."""
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()
        if self._follower.is_alive():
            self._follower.join()
        self._bridge.send("want", workers=0)
        # A node would not notice its head's end for a minute.
        for number in self._joined:
            self._bridge.send("release", worker=number, seconds=0)
        failure = None if self._joined else self._failure
        self._bridge.close(1 if failure else _lifetime.exit_status(error))
        if failure and error is not failure:
            raise failure

    def _listen(self) -> None:
        try:
            for report in self._bridge.reports():
                with self._changed:
                    if report["type"] == "retire":
                        self._recalled[report["worker"]] = report["seconds"]
                    else:
                        self._recalled.pop(report["worker"], None)
        except TenderError as error:
            self._fail(error)

    def _fail(self, error: TenderError) -> None:
        with self._changed:
            if not self._is_closed:
                self._failure = error
                self._changed.notify_all()
                if self._joined:
                    print(f"tender: Ray gets no more nodes: {error}", file=sys.stderr)

    def _follow(self) -> None:
        try:
            self._keep_in_step()
        except ray.exceptions.RayError as error:
            self._fail(TenderError(f"Ray's head does not answer: {error}"))

    def _keep_in_step(self) -> None:
        while True:
            with self._changed:
                if self._changed.wait_for(lambda: self._is_closed, _STEP) or not ray.is_initialized():
                    return
                if self._failure and not self._joined and self._is_interruptible:
                    return _thread.interrupt_main()
            joined = _look()
            for number, (_, load) in joined.items() - self._joined.items():
                self._bridge.send("load", worker=number, load=load)
            for number in joined.keys() - self._joined.keys():
                self._bridge.send("ready", worker=number)
            for number in self._joined.keys() - joined.keys():
                self._bridge.send("release", worker=number, seconds=0)
            with self._changed:
                self._joined = joined
                self._changed.notify_all()
                # Until a deadline, a node that cannot leave may as well work.
                bound = {number for number, (_, load) in joined.items() if load is _Load.STATE}
                due = [
                    (number, left) for number, left in self._recalled.items() if left is not None or number not in bound
                ]
                for number, _ in due:
                    del self._recalled[number]
            for number, seconds in due:
                self._drain(number, seconds)

    def _drain(self, number: int, seconds: float | None) -> None:
        """Has a node take no more work, and leave once it has no task, no actor and no object."""
        node, _ = self._joined.get(number, (None, None))
        self._bridge.send("release", worker=number, seconds=0 if node is None else None)
        if node is not None:
            deadline_ms = 0 if seconds is None else int((time.time() + seconds) * 1000)
            reason = DrainNodeReason.DRAIN_NODE_REASON_PREEMPTION
            with contextlib.suppress(ray.exceptions.RpcError):
                ray._private.worker.global_worker.gcs_client.drain_node(
                    node, reason, "Tender is reclaiming this node", deadline_ms
                )
