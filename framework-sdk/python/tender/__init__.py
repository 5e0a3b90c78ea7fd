"""Run Python on Tender, a cluster manager.

- `Executor` runs functions, as a `concurrent.futures.Executor`. `tender.joblib` puts joblib on top of it.
- `Client` lists, submits, waits for and kills jobs, and reads their logs.
- `Scheduler` is for frameworks of your own.
- `LocalCluster` is a private cluster on this machine.
- `tender.spark`, `tender.dask` and `tender.ray` run those engines.

The first three take a `cluster`: a `LocalCluster`, or the path of an access file. Without one they use the cluster that
the command line would, which is that of `TENDER_ACCESS` or else of `tender dev`.
"""

from tender._client import Client
from tender._cluster import LocalCluster
from tender._events import (
    Draining,
    DrainUndone,
    Event,
    GangDissolved,
    GangFailed,
    GangOffer,
    Offer,
    OverShare,
    Place,
    Preempting,
    Spared,
    Status,
)
from tender._executor import Executor
from tender._futures import WorkerCrashed
from tender._native import VERSION as __version__
from tender._native import Files, TenderError
from tender._pickling import RemoteError, RemoteTraceback
from tender._scheduler import Scheduler
from tender._specs import Demand, Task

__all__ = [
    "Client",
    "Demand",
    "DrainUndone",
    "Draining",
    "Event",
    "Executor",
    "Files",
    "GangDissolved",
    "GangFailed",
    "GangOffer",
    "LocalCluster",
    "Offer",
    "OverShare",
    "Place",
    "Preempting",
    "RemoteError",
    "RemoteTraceback",
    "Scheduler",
    "Spared",
    "Status",
    "Task",
    "TenderError",
    "WorkerCrashed",
    "__version__",
]
