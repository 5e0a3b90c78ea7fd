"""The commands of `tender` as methods. They run that program, and so give what it gives."""

import json
import subprocess
from collections.abc import Sequence
from typing import Any, Literal

from tender import _program
from tender._cluster import Cluster, access_file
from tender._specs import require_lists

Row = dict[str, Any]


class Client:
    """Lists, submits, waits for and kills jobs, and reads their logs.

    Rows have the keys that `--json` gives. A framework can be named by its id or by its name. What the cluster refuses
    is raised as a `TenderError`.
    """

    def __init__(self, cluster: Cluster = None) -> None:
        self._command = [_program.find(), *_program.flags({"access": access_file(cluster)})]

    def agents(self) -> list[Row]:
        """The agents."""
        return self._listing("agents", {})

    def pools(self) -> list[Row]:
        """The pools, with what each uses and may use."""
        return self._listing("pools", {})

    def frameworks(self, *, all: bool = False, **filters: object) -> list[Row]:
        """The live frameworks, or `all`. The filters are the command's, such as `user="ana"` and `since="2d"`."""
        return self._listing("frameworks", {"all": all, **filters})

    def tasks(self, *, all: bool = False, **filters: object) -> list[Row]:
        """The live tasks, or `all`. The filters are the command's, such as `framework="fit"` and `state="failed"`."""
        return self._listing("tasks", {"all": all, **filters})

    def inspect(self, framework_or_task: str) -> Row:
        """All that is known of a framework or a task."""
        row: Row = json.loads(self._run("inspect", "--json", "--", framework_or_task).stdout)
        return row

    def submit(self, command: Sequence[str], **options: object) -> str:
        """Hands a job to the cluster, and returns its id.

        The options are the flags of `tender run`, as in `count=8, mem="1GiB", file=["fit.py"], env={"SEED": "1"}`.
        """
        require_lists(command=command)
        return (
            self._run("run", "--detach", "--no-stdin", *_program.flags(options), "--", *command).stdout.decode().strip()
        )

    def wait(self, framework: str, timeout: float | None = None) -> int:
        """Waits for a job that was submitted, and returns its exit status. It raises `TimeoutError` after `timeout`."""
        id = self.inspect(framework)["id"]
        try:
            waited = self._run("wait", id, check=False, timeout=timeout)
        except subprocess.TimeoutExpired:
            raise TimeoutError(f"{framework} has not ended within {timeout} s") from None
        # The status alone does not tell a job that has failed from a wait that has.
        if waited.returncode != 0 and self.inspect(id)["ended"] is None:
            raise _program.failure(waited.stderr)
        return waited.returncode

    def kill(self, framework_or_task: str) -> None:
        """Kills a task, or ends a framework with all its tasks."""
        self._run("kill", "--", framework_or_task)

    def logs(self, framework_or_task: str, stream: Literal["stdout", "stderr"] = "stdout") -> str:
        """What a task, or a job that was submitted, has written to one stream so far."""
        printed = self._run("logs", "--", framework_or_task)
        return {"stdout": printed.stdout, "stderr": printed.stderr}[stream].decode(errors="replace")

    def _listing(self, command: str, options: dict[str, object]) -> list[Row]:
        rows: list[Row] = json.loads(self._run(command, "--json", *_program.flags(options)).stdout)
        return rows

    def _run(self, *args: str, check: bool = True, timeout: float | None = None) -> subprocess.CompletedProcess[bytes]:
        ended = subprocess.run(
            [*self._command, *args], stdin=subprocess.DEVNULL, capture_output=True, timeout=timeout, check=False
        )
        if check and ended.returncode != 0:
            raise _program.failure(ended.stderr)
        return ended
