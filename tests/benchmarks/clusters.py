"""Tender's release builds, with default settings, for the scripts that measure them."""

import contextlib
import subprocess
from collections.abc import Iterator
from pathlib import Path

import common

Process = subprocess.Popen[str]


class Cluster(contextlib.ExitStack):
    """Masters, and whatever is started beside them."""

    def __init__(self, directory: Path, port: int = 5050, build: Path = common.BIN) -> None:
        """`build` is the directory that has the master and the agent."""
        super().__init__()
        self.directory, self.port, self.build = directory, port, build
        self.access = directory / "m0/access.toml"
        self.agent_access = directory / "m0/agent-access.toml"
        self.masters: dict[int, Process] = {}
        for name in ("load", "puppet"):
            (directory / name).symlink_to(common.require(common.BIN / "under-test"))

    def start(self, *argv: object, **popen: object) -> Process:
        return self.enter_context(common.daemon(argv, self.directory / "all.log", **popen))

    def talk_to(self, *argv: object, access: Path | None = None) -> Process:
        return self.start(*argv, env={"TENDER_ACCESS": str(access or self.access)}, stdin=subprocess.PIPE,
                          stdout=subprocess.PIPE, text=True)

    def start_master(self, number: int = 0) -> Process:
        join = ["--join", self.access] if number else []
        self.masters[number] = self.start(self.build / "tender-master", "--dir", f"m{number}", "--listen",
                                          f"127.0.0.1:{self.port + number}", *join)
        common.wait_until((self.directory / f"m{number}/access.toml").exists, "a master", interval=0.002)
        return self.masters[number]

    def start_agent(self, *options: str) -> Process:
        return self.start(self.build / "tender-agent", "--dir", "agent", "--access", self.agent_access,
                          "--resources", f"cpus:{common.SLOTS}", *options)

    def start_client(self) -> common.Run:
        """A scheduler that stays connected."""
        client = self.talk_to(common.BIN / "bench-client")

        def run(count: int, argv: list[str]) -> float:
            assert client.stdout
            print(count, *argv, sep="\t", file=client.stdin, flush=True)
            return float(client.stdout.readline())

        return run

    def run_job(self, count: int, argv: list[str]) -> None:
        run: list[str | Path] = [self.build / "tender", "--access", self.access, "run", "--quiet"]
        subprocess.run([*run, "--count", str(count), "--", *argv], stdin=subprocess.DEVNULL, check=True)

    def emulate(self, agents: int, *resources: str) -> Process:
        listed = f"127.0.0.1:{self.port + max(self.masters)}"
        common.wait_until(lambda: listed in self.agent_access.read_text(), "the list of masters")
        swarm = self.talk_to("./load", "agents", agents, *resources, access=self.agent_access)
        expect(swarm, "all registered")
        return swarm

    def crowd(self, frameworks: int, tasks_each: int, program: str) -> Process:
        """They begin at the first call of `started`."""
        crowd = self.talk_to("./load", "frameworks", frameworks, tasks_each, program)
        expect(crowd, "subscribed")
        return crowd

    def hold(self, frameworks: int, tasks: int) -> Process:
        """Has so many tasks run on emulated agents."""
        crowd = self.crowd(frameworks, tasks // frameworks, "sleep")
        common.wait_until(lambda: started(crowd) == tasks, "the tasks", timeout=300, interval=0.1)
        return crowd

    def tender(self, *argv: object) -> str:
        return common.output([common.BIN / "tender", "--access", self.access, *argv])

    def states(self) -> list[str]:
        return [row.split()[1] for row in self.tender("masters").splitlines()[1:]]


@contextlib.contextmanager
def cluster(masters: int = 1, port: int = 5050) -> Iterator[Cluster]:
    with common.scratch() as directory, Cluster(directory, port) as new:
        for number in range(masters):
            new.start_master(number)
        yield new


def expect(process: Process, line: str) -> None:
    if not process.stdout or process.stdout.readline() != f"{line}\n":
        raise RuntimeError(f"{process.args!r} did not say {line!r}")


def started(crowd: Process) -> int:
    """How many tasks its frameworks have seen start."""
    assert crowd.stdout
    print(file=crowd.stdin, flush=True)
    return int(crowd.stdout.readline())


def kill(process: Process) -> None:
    process.kill()
    process.wait()
    common.running.remove(process)


def report(name: str, figures: common.Figures) -> None:
    common.report(name, common.output([common.BIN / "tender-master", "--version"]).split()[-1], figures)
