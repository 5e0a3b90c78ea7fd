"""An executor's futures, and the thread that completes them.

The thread refers to these, and not to the executor, so that an executor which is dropped can be closed.
"""

import concurrent.futures
import contextlib
import itertools
import os
import sys
import threading
from collections.abc import Callable
from concurrent.futures import BrokenExecutor
from pathlib import Path
from typing import Any, TypeVar

from tender import _lifetime, _modules, _native, _pickling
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
        # Its cancellation is then certain, and may yet wait behind that of others.
        self._is_withdrawn = False

    def cancel(self) -> bool:
        self._calls.cancel(self._id)
        return self._is_withdrawn and super().cancel()

    def running(self) -> bool:
        return not self._calls.is_pending(self._id) and not self._is_withdrawn and not self.done()

    def _set_cancelled(self) -> None:
        try:
            super().cancel()
        finally:
            # Only this wakes `wait` and `as_completed`.
            if self.cancelled():
                self.set_running_or_notify_cancel()


class Calls:
    """The calls of one executor that have not ended."""

    def __init__(self, caller: _native.Caller, access_file: Path | None) -> None:
        # It is dropped at the end, with its thread and its sockets, since futures may be kept for good.
        self._caller: _native.Caller | None = caller
        self._futures: dict[int, Future[Any]] = {}
        self._ids = itertools.count()
        self._modules = _modules.OwnModules()
        # The collector may close an executor in a thread that is submitting to it.
        self._lock = threading.RLock()
        self._is_closed = False
        self._failure: str | None = None
        self._has_ended = threading.Event()
        self._thread = threading.Thread(target=self._listen, args=[caller], name=f"tender-{caller.id}", daemon=True)
        _lifetime.add(self.end, access_file)
        self._thread.start()

    def is_open(self) -> bool:
        return not self._is_closed and self._caller is not None

    def open_caller(self) -> _native.Caller:
        """The native side, unless no more calls can be made."""
        caller = self._caller
        if self._failure is not None:
            raise BrokenExecutor(self._failure)
        if self._is_closed or caller is None:
            raise RuntimeError("cannot schedule new futures after shutdown")
        return caller

    def intern(self, code: bytes) -> _native.Function:
        return self.open_caller().function(code)

    def submit(self, function: _native.Function, arguments: list[bytes]) -> Future[Any]:
        with self._lock:
            caller, id = self.open_caller(), next(self._ids)
            future = self._futures[id] = Future(self, id)
            caller.submit(id, function, arguments)
        return future

    def is_pending(self, id: int) -> bool:
        caller = self._caller
        return caller is not None and caller.is_pending(id)

    def cancel(self, id: int) -> None:
        with self._lock:
            futures = self._take_withdrawn([id] if self._caller and self._caller.withdraw(id) else [])
        _settle_each(futures, Future._set_cancelled)

    def _take_withdrawn(self, ids: list[int]) -> list[Future[Any]]:
        """It needs the lock: without these calls the framework may end, which fails whatever is still in the table."""
        futures = list(map(self._futures.pop, ids))
        for future in futures:
            future._is_withdrawn = True
        return futures

    def close(self, *, cancel: bool = False, abort: bool = False) -> None:
        """Takes no more calls. The framework ends once those that are not cancelled are done, or now."""
        with self._lock:
            self._is_closed = True
            if self._caller is None:
                return
            withdrawn = self._caller.withdraw_all() if cancel or abort else []
            if abort:
                self._caller.abort()
            else:
                self._caller.close()
            futures = self._take_withdrawn(withdrawn)
        _settle_each(futures, Future._set_cancelled)

    def wait(self) -> None:
        """Waits for the framework's end. Ctrl-C brings it about."""
        # A future's callback would wait for itself.
        if threading.current_thread() is self._thread:
            return
        try:
            self._has_ended.wait()
        except KeyboardInterrupt:
            self.close(abort=True)
            self._has_ended.wait()
            raise
        self._thread.join()

    def end(self, cut_short: bool) -> None:
        self.close(abort=cut_short)
        if self._futures and not cut_short and os.isatty(2):
            _show(sys.stderr, "tender: waiting for the calls that are left; Ctrl-C abandons them\n")
        self.wait()

    def _listen(self, caller: _native.Caller) -> None:
        failure: str | None = "the executor's thread has failed"
        try:
            while reports := caller.reports():
                if reports[-1][0] == "ended":
                    failure = reports.pop()[2]
                    self._handle_all(caller, reports)
                    break
                self._handle_all(caller, reports)
        except BaseException:
            caller.abort()
            raise
        finally:
            self._conclude(failure)

    def _handle_all(self, caller: _native.Caller, reports: list[tuple[str, Any, Any]]) -> None:
        """Empties the list as it goes, so that no result is kept longer than its future."""
        reports.reverse()
        while reports:
            self._handle(caller, *reports.pop())

    def _handle(self, caller: _native.Caller, kind: str, subject: Any, content: Any) -> None:
        if kind == "output":
            _show(getattr(sys, subject), content.decode(errors="replace"))
        elif kind == "note":
            _show(sys.stderr, f"tender: {content}\n")
        elif kind == "question":
            caller.answer(subject, _pickling.dump(self._describe_module(_pickling.load(content))))
        else:
            _complete(self._futures.pop(subject), kind, content)

    def _describe_module(self, name: str) -> _modules.Module | None:
        """One that cannot be read here is left to the worker, whose import then fails in the usual way."""
        with contextlib.suppress(Exception):
            return self._modules.describe(name)
        return None

    def _conclude(self, failure: str | None) -> None:
        with self._lock:
            if not self._is_closed:
                self._failure = failure
            unfinished, self._futures, self._caller = self._futures, {}, None
        try:
            _settle_each([*unfinished.values()], lambda future: future.set_exception(BrokenExecutor(failure)))
        finally:
            _lifetime.remove(self.end)
            self._has_ended.set()


def _settle_each(futures: list[Future[Any]], settle: Callable[[Future[Any]], None]) -> None:
    """Ctrl-C or a callback's exit is put off until all have ended, as nothing else would ever end the rest."""
    interruption = None
    while futures:
        try:
            while futures:
                settle(futures.pop())
        except BaseException as error:  # noqa: BLE001
            interruption = error
    if interruption is not None:
        raise interruption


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


def _show(stream: Any, text: str) -> None:
    """A stream that is closed or missing must not hold up the results."""
    with contextlib.suppress(Exception):
        stream.write(text)
        stream.flush()
