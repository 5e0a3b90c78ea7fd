"""The program of a Dask worker. It is sent as text, so the worker's Python needs Dask and not this package."""

import asyncio
import os

from distributed import Security, Status, Worker


async def main() -> None:
    certificate, key = os.environ.pop("TENDER_DASK_CERTIFICATE"), os.environ.pop("TENDER_DASK_KEY")
    worker = Worker(
        os.environ["TENDER_DASK_SCHEDULER"],
        name=int(os.environ["TENDER_WORKER"]),
        nthreads=max(int(float(os.environ["TENDER_CPUS"])), 1),
        # By itself it would find the machine's memory, and be killed before it spills.
        memory_limit=int(float(os.environ["TENDER_MEM"]) * 2**20),
        local_directory=os.environ["TENDER_SANDBOX"],
        security=Security(
            require_encryption=True, tls_ca_file=certificate, tls_worker_cert=certificate, tls_worker_key=key
        ),
        protocol="tls",
        host=os.environ["TENDER_LISTEN"],
        dashboard_address="127.0.0.1:0",
        death_timeout=60,
    )

    def withhold_tasks(is_withheld: bool) -> bool:
        """Says whether any task is still running. Were the worker retired now, Dask would run that again elsewhere."""
        if is_withheld and worker.status in (Status.running, Status.paused):
            worker.status = Status.closing_gracefully
        elif not is_withheld and worker.status == Status.closing_gracefully:
            worker.status = Status.running
        state = worker.state
        # A task that has seceded may be waiting for one that this worker has yet to start, and now never will.
        return bool(state.executing or (state.long_running and not (state.ready or state.constrained or state.waiting)))

    worker.handlers["tender_withhold_tasks"] = withhold_tasks
    async with worker:
        await worker.finished()


if __name__ == "__main__":
    asyncio.run(main())
