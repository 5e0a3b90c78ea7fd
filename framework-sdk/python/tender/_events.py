"""What a `Scheduler` hears. Agents and tasks go by their ids, and times are as `time.time()` gives them."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from tender import _native
from tender._specs import Task


class Event:
    """Something that has happened to a framework. Later releases may add kinds."""


@dataclass(frozen=True)
class Place:
    """Resources on one agent, for one demand.

    Attributes:
        host: How other machines reach the agent's.
        resources: The amounts, as in `{"cpus": 2, "mem": 1024}`.
        ports: The numbers of the ports among them.
        demand: The demand that they are for; none if the framework has declared none.
    """

    agent: str
    agent_name: str
    host: str
    attributes: dict[str, str]
    resources: dict[str, float]
    ports: list[int]
    demand: int | None


class Answer:
    """The right to answer one offer, which ends when it is used or when the next event is asked for."""

    def __init__(self, scheduler: _native.Scheduler) -> None:
        self._scheduler: _native.Scheduler | None = scheduler

    def accept(self, tasks: Iterable[Task]) -> list[str]:
        if self._scheduler is None:
            raise RuntimeError("this offer has been answered, or was declined when the next event was asked for")
        ids = self._scheduler.accept(list(tasks))
        self.expire()
        return ids

    def decline(self, seconds: float | None) -> None:
        if self._scheduler is not None:
            self._scheduler.decline(seconds)
        self.expire()

    def expire(self) -> None:
        self._scheduler = None


@dataclass(frozen=True)
class Offer(Place, Event):
    """Room for `tasks` tasks of a demand. Unless it is answered before the next event, it is declined."""

    tasks: int
    _answer: Answer = field(repr=False, compare=False)

    def accept(self, tasks: Iterable[Task]) -> list[str]:
        """Launches the tasks, declines what they leave, and returns their ids. Each lowers the demand by one."""
        return self._answer.accept(tasks)

    def decline(self, seconds: float | None = None) -> None:
        """Gives it back. The same is not offered again for so long: by default a second, or until the demand rises."""
        self._answer.decline(seconds)


@dataclass(frozen=True)
class GangOffer(Event):
    """A place for every member of a gang, which goes by its first demand. It is declined as an `Offer` is."""

    gang: int
    members: list[Place]
    _answer: Answer = field(repr=False, compare=False)

    def accept(self, tasks: Iterable[Task]) -> list[str]:
        """Launches a task for each member, in their order, and returns their ids. The gang's demands are then gone."""
        return self._answer.accept(tasks)

    def decline(self, seconds: float | None = None) -> None:
        """Gives it back, and the gang waits on. Its agents are not offered for the gang again for so long."""
        self._answer.decline(seconds)


@dataclass(frozen=True)
class Status(Event):
    """A step in a task's life. Every task that is launched gets exactly one that has `ended`.

    Attributes:
        state: "running", or an end: "finished", "failed", "killed", "invalid", "preempted", "lost" or "never-started".
            After the last three, launch it again.
        reason: What caused it, in words.
        exit_code: The process's, if it has exited by itself.
    """

    task: str
    agent: str
    state: str
    ended: bool
    reason: str | None
    exit_code: int | None
    at: float


@dataclass(frozen=True)
class OverShare(Event):
    """The framework should give back so much on these agents, as others wait. Each replaces the last."""

    surplus: dict[str, dict[str, float]]


@dataclass(frozen=True)
class GangFailed(Event):
    """A gang has been given up, and its demands are gone."""

    gang: int
    reason: str


@dataclass(frozen=True)
class GangDissolved(Event):
    """A gang's soft timeout has passed, and its demands now get ordinary offers."""

    gang: int


@dataclass(frozen=True)
class Preempting(Event):
    """A task will be killed in `grace` seconds, to make room for another pool."""

    task: str
    pool: str
    grace: float


@dataclass(frozen=True)
class Spared(Event):
    """A task will not be preempted after all."""

    task: str


@dataclass(frozen=True)
class Draining(Event):
    """An agent is being drained. The tasks that still run there at the deadline are preempted."""

    agent: str
    deadline: float


@dataclass(frozen=True)
class DrainUndone(Event):
    """An agent is no longer being drained."""

    agent: str


_PLAIN = {
    kind.__name__: kind
    for kind in (Status, OverShare, GangFailed, GangDissolved, Preempting, Spared, Draining, DrainUndone)
}


def build(kind: str, fields: dict[str, Any], answer: Answer) -> Event:
    """The event that the native module has described."""
    if kind == "Offer":
        return Offer(**fields, _answer=answer)
    if kind == "GangOffer":
        return GangOffer(fields["gang"], [Place(**member) for member in fields["members"]], answer)
    event: Event = _PLAIN[kind](**fields)
    return event
