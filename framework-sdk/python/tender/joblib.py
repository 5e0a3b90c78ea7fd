"""A backend for joblib, and so for scikit-learn's `n_jobs`. Importing this module registers it as "tender".

    with joblib.parallel_config(backend="tender", n_jobs=16, mem="4GiB"):
        search.fit(X, y)

The other arguments are those of `tender.Executor`. With `n_jobs=-1`, the default, there are as many workers as the
cluster has CPUs for.
"""

import concurrent.futures
import contextlib
import inspect
import os
from collections.abc import Callable
from typing import Any

import joblib
from joblib.parallel import AutoBatchingMixin, ParallelBackendBase

from tender import Client, Executor

__all__ = ["TenderBackend"]

Future = concurrent.futures.Future[Any]

_EXECUTOR_OPTIONS = inspect.signature(Executor).parameters

# The executor that was last given back, after its settings. joblib starts a backend anew for each loop, and a program
# of many short loops would otherwise start its workers anew too.
_spare: list[tuple[object, Executor]] = []
os.register_at_fork(after_in_child=_spare.clear)


class TenderBackend(AutoBatchingMixin, ParallelBackendBase):  # type: ignore[misc]
    """Runs joblib's batches on a `tender.Executor`."""

    default_n_jobs = -1
    supports_retrieve_callback = True
    supports_inner_max_num_threads = True

    def __init__(self, nesting_level: int | None = None, inner_max_num_threads: int | None = None, **options: Any):
        super().__init__(nesting_level=nesting_level, inner_max_num_threads=inner_max_num_threads)
        self._options = options
        self._given: dict[str, Any] = {}
        self._settings: object = None
        self._executor: Executor | None = None

    def effective_n_jobs(self, n_jobs: int | None) -> int:
        if n_jobs == 0:
            raise ValueError("n_jobs == 0 in Parallel has no meaning")
        n_jobs = n_jobs or self.default_n_jobs
        # With one job, joblib would run the work in this process.
        return n_jobs if n_jobs > 0 else max(self._room() + 1 + n_jobs, 2)

    def _room(self) -> int:
        """For how many workers the cluster has CPUs."""
        options = {**self._options, **self._given}
        agents = Client(options.get("cluster")).agents()
        return sum(int(agent["total"].get("cpus", 0) / (options.get("cpus") or 1)) for agent in agents)

    def configure(self, n_jobs: int | None = 1, parallel: Any = None, **given: object) -> int:
        self.parallel = parallel
        # joblib mixes the settings of its own backends with those that `Parallel` was given.
        self._given = {name: value for name, value in given.items() if name in _EXECUTOR_OPTIONS}
        workers = self.effective_n_jobs(n_jobs)
        if workers > 1:
            self._start(workers)
        return workers

    def _start(self, workers: int) -> None:
        options = {"max_workers": workers, **self._options, **self._given}
        if self.inner_max_num_threads is not None:
            limits = dict.fromkeys(self.MAX_NUM_THREADS_VARS, str(self.inner_max_num_threads))
            options["env"] = {**limits, **(options.get("env") or {})}
        # Files may have changed, and an initializer's arguments cannot be compared.
        is_reusable = not options.get("files") and not options.get("initializer")
        self._settings = (options, dict(os.environ), os.getcwd()) if is_reusable else object()
        self._executor = _take_spare(self._settings) or Executor(**options)

    def submit(self, func: Callable[[], Any], callback: Callable[[Future], None] | None = None) -> Future:
        assert self._executor is not None
        # A batch is different each time, so it goes as an argument.
        future = self._executor.submit(lambda batch: batch(), func)
        if callback is not None:
            future.add_done_callback(callback)
        return future

    def retrieve_result_callback(self, future: Future) -> Any:
        return future.result()

    def abort_everything(self, ensure_ready: bool = True) -> None:
        if self._executor is not None:
            self._executor.abort(wait=False)
        if ensure_ready:
            self.configure(self.parallel.n_jobs, self.parallel, **self._given)

    def terminate(self) -> None:
        if self._executor is not None:
            # An executor that is dropped shuts down.
            _spare[:] = [(self._settings, self._executor)]
            self._executor = None
        self.reset_batch_stats()


def _take_spare(settings: object) -> Executor | None:
    with contextlib.suppress(IndexError):
        its_settings, executor = _spare.pop()
        if its_settings == settings and executor.is_open():
            return executor
    return None


joblib.register_parallel_backend("tender", TenderBackend)
