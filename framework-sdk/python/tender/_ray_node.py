"""The program of a Ray node. It is sent as text, so the node's Python needs Ray and not this package."""

import os
import sys

# Ray's own share of a machine for its object store.
OBJECT_STORE_SHARE = 0.3


def main() -> None:
    memory = float(os.environ["TENDER_MEM"]) * 2**20
    options = {
        "address": os.environ["TENDER_RAY_HEAD"],
        "node-name": "worker-" + os.environ["TENDER_WORKER"],
        "num-cpus": max(int(float(os.environ["TENDER_CPUS"])), 1),
        "num-gpus": os.environ["TENDER_RAY_GPUS"],
        "object-store-memory": int(memory * OBJECT_STORE_SHARE),
        "memory": int(memory * (1 - OBJECT_STORE_SHARE)),
        # The task's own is short enough for a socket's path, and is removed when the task ends.
        "temp-dir": os.environ.get("TMPDIR", "/tmp"),
        # Ray's usual ports would be the same for every node of a machine.
        "min-worker-port": 0,
        "max-worker-port": 0,
        "dashboard-agent-listen-port": 0,
    }
    flags = [f"--{name}={value}" for name, value in options.items()]
    command = [sys.executable, "-m", "ray.scripts.scripts", "start", "--block", "--disable-usage-stats", *flags]
    os.execv(sys.executable, command)


if __name__ == "__main__":
    main()
