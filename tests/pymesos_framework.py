"""A framework on pymesos, for the tests. It prints what it hears, and does what is appended to the file `orders`."""

import argparse
import getpass
import os
import sys
import time
from typing import Any

from pymesos import MesosExecutorDriver, MesosSchedulerDriver, decode_data, encode_data
from pymesos.interface import Executor, Scheduler

EXECUTOR_ID = {"value": "echo"}


class Echo(Executor):  # type: ignore[misc]
    """Its tasks run until they are killed. It sends back their data, and every message."""

    def launchTask(self, driver: Any, task: Any) -> None:
        driver.sendStatusUpdate({"task_id": task.task_id, "state": "TASK_RUNNING", "data": task.data})

    def killTask(self, driver: Any, task_id: Any) -> None:
        driver.sendStatusUpdate({"task_id": task_id, "state": "TASK_KILLED"})

    def frameworkMessage(self, driver: Any, message: str) -> None:
        driver.sendFrameworkMessage(message)

    def reregistered(self, driver: Any, agent: Any) -> None:
        driver.sendFrameworkMessage(encode_data(b"subscribed again"))


class Reporter(Scheduler):  # type: ignore[misc]
    def __init__(self, options: argparse.Namespace) -> None:
        self.options, self.launched = options, 0

    def registered(self, driver: Any, framework_id: Any, master: Any) -> None:
        print("subscribed", framework_id.value, flush=True)

    def reregistered(self, driver: Any, master: Any) -> None:
        print("subscribed again", flush=True)

    def resourceOffers(self, driver: Any, offers: Any) -> None:
        """Launches one task in each, so that the allocator decides who has the next."""
        shape = {"cpus": self.options.cpus, "mem": self.options.mem}
        for offer in offers:
            offered = {resource.name: resource.scalar.value for resource in offer.resources}
            if self.launched == self.options.tasks or any(offered.get(name, 0) < shape[name] for name in shape):
                driver.declineOffer(offer.id)
                continue
            name, self.launched = str(self.launched), self.launched + 1
            resources = [{"name": name, "type": "SCALAR", "scalar": {"value": shape[name]}} for name in shape]
            task = {"name": name, "task_id": {"value": name}, "agent_id": offer.agent_id, "resources": resources}
            driver.launchTasks(offer.id, [task | self.work()], {"refuse_seconds": 0})

    def work(self) -> dict[str, Any]:
        if not self.options.executor:
            return {"command": {"value": "sleep 600"}}
        command = {"value": f"{sys.executable} {os.path.abspath(__file__)}"}
        return {"executor": {"executor_id": EXECUTOR_ID, "command": command}, "data": encode_data(bytes(1_000_000))}

    def statusUpdate(self, driver: Any, status: Any) -> None:
        print(status.task_id.value, status.state, status.reason or "-", len(decode_data(status.data or "")), flush=True)

    def frameworkMessage(self, driver: Any, executor_id: Any, agent_id: Any, message: str) -> None:
        print("message", decode_data(message).decode(), flush=True)


def schedule() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("master")
    parser.add_argument("--id")
    parser.add_argument("--role", default="*")
    parser.add_argument("--executor", action="store_true")
    for flag, default in (("--tasks", 0), ("--cpus", 1), ("--mem", 128)):
        parser.add_argument(flag, type=int, default=default)
    options = parser.parse_args()
    info = {"user": getpass.getuser(), "name": "reporter", "role": options.role, "checkpoint": True}
    info |= {"id": {"value": options.id}} if options.id else {}
    driver = MesosSchedulerDriver(Reporter(options), info, options.master, use_addict=True)
    driver.start()
    with open("orders") as orders:
        while True:
            match orders.readline().split():
                case ["kill", task]:
                    driver.killTask({"value": task})
                case ["message", text]:
                    driver.sendFrameworkMessage(EXECUTOR_ID, {"value": "ag-1"}, encode_data(text.encode()))
                case ["reconcile"]:
                    driver.reconcileTasks([])
                case ["stop"]:
                    driver.stop()
                    driver.join()
                    return
                case _:
                    time.sleep(0.02)


if "MESOS_EXECUTOR_ID" in os.environ:
    MesosExecutorDriver(Echo(), use_addict=True).run()
else:
    schedule()
