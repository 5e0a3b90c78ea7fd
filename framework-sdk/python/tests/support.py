"""What the tests share. Workers import it too."""

import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

from tender import _program


def until(condition):
    """Waits until the condition gives something true, and returns that. The test's own timeout bounds it."""
    while not (value := condition()):
        time.sleep(0.05)
    return value


class Gate:
    """Where calls wait until the test lets them go on."""

    def __init__(self, directory):
        self.directory = Path(directory)

    def wait(self, result=None):
        (self.directory / f"at-{os.environ['TENDER_TASK_ID']}").touch()
        until((self.directory / "open").exists)
        return result

    def reached_by(self, count):
        """Waits until so many workers have come, and gives their ids."""
        until(lambda: len(self._arrivals()) >= count)
        return self._arrivals()

    def open(self):
        (self.directory / "open").touch()

    def _arrivals(self):
        return sorted(path.name.removeprefix("at-") for path in self.directory.glob("at-*"))


def task_id():
    return os.environ["TENDER_TASK_ID"]


def start_script(directory, source):
    script = directory / "script.py"
    script.write_text(textwrap.dedent(source))
    return subprocess.Popen([sys.executable, script], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def run_script(directory, source):
    """Runs a program that must succeed and print no error, and gives its output."""
    script = start_script(directory, source)
    out, err = script.communicate()
    assert (script.returncode, err) == (0, "")
    return out


def cli(cluster, *args):
    subprocess.run([_program.find(), "--access", cluster.access_file, *args], check=True, stdin=subprocess.DEVNULL)
