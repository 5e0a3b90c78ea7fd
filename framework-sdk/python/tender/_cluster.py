"""Private clusters, and the ways of naming a cluster."""

import os
import subprocess
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

from tender import _lifetime, _program
from tender._native import TenderError
from tender._specs import AnyPath

if TYPE_CHECKING:
    from typing_extensions import Self


class LocalCluster:
    """A private cluster on this machine. It ends with its `with` block, with `close`, or with this process.

    Args:
        agents: How many agents it has.
        resources: What each offers, as in "cpus:2;mem:4GiB". The default is the whole machine.
        options: Other flags of `tender dev`, as in `policy="policy.toml"`.

    Attributes:
        access_file: The file with which other programs reach it, as in `tender --access FILE tasks`.
    """

    def __init__(self, agents: int = 1, resources: str | None = None, **options: object) -> None:
        flags = _program.flags({"agents": agents, "resources": resources, "log_level": "error", **options})
        with tempfile.TemporaryFile() as errors:
            # In a session of its own, it outlives a Ctrl-C that this process handles.
            self._process = subprocess.Popen(
                [_program.find(), "dev", "--private", *flags],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                start_new_session=True,
            )
            _lifetime.add(self._stop)
            assert self._process.stdout is not None
            line = self._process.stdout.readline()
            if not line:
                self._stop()
                errors.seek(0)
                raise _program.failure(errors.read())
        self.access_file = Path(os.fsdecode(line.removesuffix(b"\n")))

    def close(self) -> None:
        """Kills whatever runs on the cluster, and removes it."""
        try:
            _lifetime.end_all_on(self.access_file)
        finally:
            self._stop()

    def _stop(self, _cut_short: bool = True) -> None:
        with self._process:
            self._process.terminate()
        _lifetime.remove(self._stop)

    def __enter__(self) -> "Self":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


Cluster = LocalCluster | AnyPath | None


def access_file(cluster: Cluster) -> Path | None:
    """The access file of a cluster, unless that is the one of `tender dev`."""
    if isinstance(cluster, LocalCluster):
        if cluster._process.poll() is not None:
            raise TenderError("the LocalCluster has ended")
        return cluster.access_file
    path = (os.environ.get("TENDER_ACCESS") or None) if cluster is None else cluster
    return None if path is None else Path(path).expanduser().absolute()
