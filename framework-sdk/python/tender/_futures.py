"""An executor's futures, and the thread that completes them.

The thread refers to these, and not to the executor, so that an executor which is dropped can be closed.
"""

import concurrent.futures
import contextlib
import itertools
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from tender import _lifetime, _modules, _native, _pickling
from tender._functions import Memo
from tender._native import TenderError

T = TypeVar("T")


class WorkerCrashed(TenderError):
    """A call kept killing the worker that ran it. Other calls are not affected."""


class Future(concurrent.futures.Future[T]):
    """A future that asks whether its call has started only when it must, which saves a message for each call."""

    def __init__(self, calls: "Calls", id: int) -> None:
        super().__init__()
        self._calls = calls
        self._id = id

    def cancel(self) -> bool:
        return self._calls.cancel(self._id) or self.cancelled()

    def running(self) -> bool:
        return not self._calls.is_pending(self._id) and not self.done()

    def _set_cancelled(self) -> None:
        super().cancel()
        # Only this wakes `wait` and `as_completed`.
        self.set_running_or_notify_cancel()


class Calls:
    """The calls of one executor that have not ended."""

    def __init__(self, caller: _native.Caller, access_file: Path | None) -> None:
        self._caller = caller
        self.function = Memo(lambda fn: caller.function(b"".join(_pickling.dump(fn))))
        self._futures: dict[int, Future[Any]] = {}
        self._ids = itertools.count()
        # The collector may close an executor in a thread that is submitting to it.
        self._lock = threading.RLock()
        self._is_closed = False
        self._failure: str | None = None
        self._has_ended = threading.Event()
        self._thread = threading.Thread(target=self._listen, name=f"tender-{caller.id}", daemon=True)
        _lifetime.add(self.end, access_file)
        self._thread.start()

    def is_open(self) -> bool:
        return not self._is_closed and self._failure is None

    def check_open(self) -> None:
        if self._failure is not None:
            raise concurrent.futures.BrokenExecutor(self._failure)
        if self._is_closed:
            raise RuntimeError("cannot schedule new futures after shutdown")

    def submit(self, function: _native.Function, arguments: list[bytes]) -> Future[Any]:
        with self._lock:
            self.check_open()
            id = next(self._ids)
            future = self._futures[id] = Future(self, id)
            self._caller.submit(id, function, arguments)
        return future

    def is_pending(self, id: int) -> bool:
        return self._caller.is_pending(id)

    def cancel(self, id: int) -> bool:
        return self._cancel(lambda: [id] if self._caller.withdraw(id) else [])

    def cancel_all(self) -> None:
        self._cancel(self._caller.withdraw_all)

    def _cancel(self, withdraw: Callable[[], list[int]]) -> bool:
        # Once the calls are withdrawn the framework may end, which fails whatever is still in the table.
        with self._lock:
            futures = [self._futures.pop(id) for id in withdraw() if id in self._futures]
        for future in futures:
            future._set_cancelled()
        return bool(futures)

    def close(self) -> None:
        """Takes no more calls. The framework ends once the others are done."""
        with self._lock:
            self._is_closed = True
            self._caller.close()

    def abort(self) -> None:
        """Cancels or fails every call, and kills the workers."""
        with self._lock:
            self._is_closed = True
        try:
            self.cancel_all()
        finally:
            self._caller.abort()

    def wait(self) -> None:
        """Waits for the framework's end. Ctrl-C brings it about."""
        if threading.current_thread() is self._thread:
            return
        try:
            self._has_ended.wait()
        except KeyboardInterrupt:
            self.end(cut_short=True)
            raise
        self._thread.join()

    def end(self, cut_short: bool) -> None:
        if cut_short:
            self.abort()
            self._has_ended.wait()
        else:
            self.close()
            self.wait()

    def _listen(self) -> None:
        failure: str | None = "the executor's thread has failed"
        try:
            while reports := self._caller.reports():
                if reports[-1][0] == "ended":
                    failure = reports.pop()[2]
                    self._handle_all(reports)
                    break
                self._handle_all(reports)
        finally:
            self._caller.abort()
            self._conclude(failure)

    def _handle_all(self, reports: list[tuple[str, Any, Any]]) -> None:
        """Empties the list as it goes, so that no result is kept longer than its future."""
        reports.reverse()
        while reports:
            self._handle(*reports.pop())

    def _handle(self, kind: str, subject: Any, content: Any) -> None:
        if kind == "output":
            _show(getattr(sys, subject), content.decode(errors="replace"))
        elif kind == "note":
            _show(sys.stderr, f"tender: {content}\n")
        elif kind == "question":
            self._caller.answer(subject, _pickling.dump(_describe_module(_pickling.load(content))))
        else:
            _complete(self._futures.pop(subject), kind, content)

    def _conclude(self, failure: str | None) -> None:
        with self._lock:
            if not self._is_closed:
                self._failure = failure
            unfinished, self._futures = self._futures, {}
        try:
            for future in unfinished.values():
                future.set_exception(concurrent.futures.BrokenExecutor(failure))
        finally:
            _lifetime.remove(self.end)
            self._has_ended.set()


def _complete(future: Future[Any], kind: str, content: Any) -> None:
    if kind == "crashed":
        future.set_exception(WorkerCrashed(content))
        return
    try:
        outcome = _pickling.load(content) if kind == "returned" else _pickling.load_error(content)
    except BaseException as error:  # noqa: BLE001
        kind, outcome = "raised", error
    if kind == "returned":
        future.set_result(outcome)
    else:
        future.set_exception(outcome)


def _describe_module(name: str) -> _modules.Module | None:
    """One that cannot be read here is left to the worker, whose import then fails in the usual way."""
    with contextlib.suppress(Exception):
        return _modules.describe(name)
    return None


def _show(stream: Any, text: str) -> None:
    """A stream that is closed or missing must not hold up the results."""
    with contextlib.suppress(Exception):
        stream.write(text)
        stream.flush()
