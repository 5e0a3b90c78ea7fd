"""Frameworks in Python."""

from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Literal

from tender import _events, _lifetime, _native
from tender._cluster import Cluster, access_file
from tender._events import Answer, Event, Status
from tender._native import Files
from tender._specs import AnyPath, Demand, Framework

if TYPE_CHECKING:
    from typing_extensions import Self


class Scheduler:
    """A framework: it declares demand, is offered resources, and decides what to launch in them.

    Iterate over it for its events. It reconnects by itself, and each status comes once. Leaving its `with` block ends
    the framework and kills its remaining tasks. It is then listed as finished, as failed after an exception, or as
    killed after Ctrl-C.

    Args:
        name: Its name in listings.
        pool: The pool whose share it uses. By default the cluster's policy chooses.
        priority: "very-low", "low", "normal", "high" or "very-high", within its pool.
        labels: Labels by which the policy may choose its pool.

    Attributes:
        id: The framework's id.
    """

    def __init__(
        self,
        name: str,
        *,
        cluster: Cluster = None,
        pool: str | None = None,
        priority: str | None = None,
        labels: Mapping[str, str] | None = None,
    ) -> None:
        self._native = _native.Scheduler(Framework(access_file(cluster), name, pool, priority, dict(labels or {})))
        self._answer = Answer(self._native)
        self._has_ended = False
        self.id = self._native.id
        _lifetime.add(self._abandon, access_file(cluster))

    def declare(self, demand: Demand) -> int:
        """Asks for offers that are cut to this demand, and returns its id.

        A framework that has declared nothing when it first asks for an event is offered all that is free.
        """
        return self._native.declare(demand)

    def declare_gang(
        self,
        first: Demand,
        *others: Demand,
        timeout: float | None = None,
        soft: bool = False,
        same: str | None = None,
        one_per_agent: bool = False,
    ) -> list[int]:
        """Asks for one `GangOffer` that holds all these demands, and returns their ids. The first names the gang.

        `timeout` seconds after a part of it first fitted, the gang fails, or if that is `soft` is dissolved.
        `same` keeps it within one value of an attribute, such as "rack", and `one_per_agent` spreads it.
        """
        return self._native.declare_gang(first, others, timeout, soft, same, one_per_agent)

    def redeclare(self, id: int, demand: Demand) -> None:
        """Replaces a demand."""
        self._native.redeclare(id, demand)

    def want(self, demand: int, tasks: int) -> None:
        """Sets how many tasks of a demand are yet to be launched."""
        self._native.want(demand, tasks)

    def want_more(self, demand: int, tasks: int = 1) -> None:
        """Adds to a demand, as when a task is to be tried again."""
        self._native.want_more(demand, tasks)

    def withdraw(self, demand: int) -> None:
        """Removes a demand for good, and the rest of its gang."""
        self._native.withdraw(demand)

    def suppress(self) -> None:
        """Stops new offers until `revive`."""
        self._native.suppress()

    def revive(self) -> None:
        """Asks for offers again, also of the agents that were declined."""
        self._native.revive()

    def why(self) -> str | None:
        """Why the first unmet demand gets no offers, if there is one."""
        return self._native.why()

    def ship(self, path: AnyPath) -> Files:
        """Uploads a file or a directory, for `Task.files`. Leave it as it is while the framework runs."""
        return self._native.ship(path)

    def kill(self, task: str) -> None:
        """Kills a task, unless it has ended."""
        self._native.kill(task)

    def output(self, status: Status, stream: Literal["stdout", "stderr"] = "stdout") -> bytes:
        """All that a task writes to one stream. It waits until the task has ended."""
        return self._native.output(status.task, status.agent, {"stdout": False, "stderr": True}[stream])

    def download(self, status: Status, path: str) -> bytes:
        """The content of a file in a task's sandbox."""
        return self._native.download(status.task, status.agent, path)

    def next_event(self, timeout: float | None = None) -> Event | None:
        """Declines the last event if it is an unanswered offer, and waits for the next, or for `timeout` seconds."""
        self._answer.expire()
        described = self._native.next(timeout)
        self._answer = Answer(self._native)
        return None if described is None else _events.build(*described, self._answer)

    def __iter__(self) -> Iterator[Event]:
        """The events, until the framework is ended from here. If another ends it, that is a `TenderError`."""
        try:
            while not self._has_ended and (event := self.next_event()) is not None:
                yield event
        except _native.TenderError:
            # Another thread has ended it meanwhile.
            if not self._has_ended:
                raise

    def finish(self) -> None:
        """Ends the framework as finished, and kills its remaining tasks."""
        self._end(self._native.finish)

    def fail(self, exit_status: int = 1) -> None:
        """Like `finish`, for work that has failed."""
        self._end(lambda: self._native.fail(exit_status))

    def cancel(self) -> None:
        """Like `finish`, for work that was interrupted. The framework is listed as killed."""
        self._end(self._native.cancel)

    def _end(self, end: Callable[[], None]) -> None:
        if not self._has_ended:
            self._has_ended = True
            self._answer.expire()
            _lifetime.remove(self._abandon)
            end()

    def _abandon(self, _cut_short: bool) -> None:
        self.cancel()

    def __enter__(self) -> "Self":
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        if _lifetime.is_interruption(error):
            self.cancel()
        elif error is None or (isinstance(error, SystemExit) and not error.code):
            self.finish()
        else:
            self.fail()
