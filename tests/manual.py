#!/usr/bin/env python3
"""Runs the code blocks of the README and the tutorial as they are written, in a copy of the checkout. It needs root.

A page's `sh` and `python` blocks run in order, as if in one terminal. Only those that call cargo or pip reach the
network. A `text` block is a sample of what the block before it prints: the same lines in any order, or with a line
`...` at least those lines. One of these comments may stand on the line before a block:

    <!-- manual: own terminal -->   It starts a cluster, which gets Ctrl-C at the end of the page.
    <!-- manual: fails -->          Its last command must fail.
    <!-- manual: repeat -->         It runs until it prints its sample, as a reader would wait and look again.
"""

import argparse
import contextlib
import getpass
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PAGES = ["README.md", "docs/tutorial.md"]
MARKS = {None, "own terminal", "fails", "repeat"}
BLOCK = re.compile(r"^(?:<!-- manual: ([^\n]*) -->\n)?```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
# `.ci/run` runs this one.
TEST_COMMAND = "cargo test --workspace\n"
FIRST_COMMAND = re.compile(r"cargo run .* -p tender-flint --(?= .* wordcount --top 5 README.md$)")
WORD_COUNTS = r"""tr -s '[:space:]' '\n' < README.md | LC_ALL=C sort | uniq -c | LC_ALL=C sort -k1,1nr -k2 |
    awk 'NR <= 5 { print $2 "\t" $1 }'"""
# What differs from run to run: the user, durations, measured memory, agents' names, and ports.
VARYING = re.compile(
    rf"\b(ana|{re.escape(getpass.getuser())}|[\d.]+m?s|[\d.]+ [KM]iB(?=  )|unknown|local-\d|[23]\d{{4}})\b"
)
BUILD_SECONDS = 3 * 3600
BLOCK_SECONDS = 600
WAIT_SECONDS = 60


class Failure(Exception):
    """A page does not work as it is written."""


@dataclass
class Block:
    place: str
    language: str
    code: str
    mark: str | None
    sample: str | None = None

    def calls(self, program: str) -> bool:
        return self.language == "sh" and any(line.startswith(f"{program} ") for line in self.code.splitlines())

    def failure(self, fault: str, output: str) -> Failure:
        return Failure(f"{self.place}: {fault}\n--- The block:\n{self.code}--- What it printed:\n{output}")


def blocks_of(page: str) -> list[Block]:
    text = (ROOT / page).read_text()
    blocks: list[Block] = []
    for match in BLOCK.finditer(text):
        mark, language, code = match.groups()
        line = 1 + text.count("\n", 0, match.start(2))
        if language in {"sh", "python"} and mark in MARKS:
            blocks.append(Block(f"{page}:{line}", language, code, mark))
        elif language == "text" and not mark and blocks and blocks[-1].sample is None:
            blocks[-1].sample = code
        else:
            raise Failure(f"{page}:{line}: this block is neither code with a known mark nor the sample of such code")
    if sum(bool(block.mark) for block in blocks) != text.count("<!-- manual"):
        raise Failure(f"{page}: a mark is not on the line before a block")
    if re.search(r"^ +```", text, re.MULTILINE):
        raise Failure(f"{page}: an indented block would not be run")
    return blocks


def differences(sample: str, output: str) -> list[str]:
    def lines(text: str) -> Counter[str]:
        return Counter(" ".join(VARYING.sub("*", line).split()) for line in text.splitlines() if line.strip())

    shown, printed = lines(sample), lines(output)
    is_partial = shown.pop("...", 0)
    missing = [f"not printed: {line}" for line in shown - printed]
    return missing if is_partial else missing + [f"not in the sample: {line}" for line in printed - shown]


def copy_checkout(clone: Path, programs: Path | None) -> None:
    """Copies what a commit of the working tree would have. The files keep their times, so cargo reuses its builds."""
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(command, cwd=ROOT, text=True).split("\0"):
        if (ROOT / name).is_file() or (ROOT / name).is_symlink():
            (clone / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(ROOT / name, clone / name, follow_symlinks=False)
    if programs:
        (clone / "target/release").mkdir(parents=True)
        for name in ("tender", "flint"):
            (clone / "target/release" / name).symlink_to(programs / name)
    else:
        (ROOT / "target").mkdir(exist_ok=True)
        (clone / "target").symlink_to(ROOT / "target")


class Terminal:
    """Runs blocks, each with the directory and the variables that the one before it has left."""

    def __init__(self, scratch: Path, outer_network: int) -> None:
        self.scratch = scratch
        self.outer_network = outer_network
        self.directory = scratch / "clone"
        unwanted = ("TENDER_", "CARGO_TARGET_DIR")
        self.variables = {name: value for name, value in os.environ.items() if not name.startswith(unwanted)}
        self.variables |= {"TMPDIR": str(scratch), "XDG_STATE_HOME": str(scratch / "state")}
        self.variables["no_proxy"] = ",".join(filter(None, ["127.0.0.1", os.environ.get("no_proxy")]))

    def start(self, command: list[str], log: Path, is_online: bool = False) -> subprocess.Popen[bytes]:
        with log.open("w") as output:
            return subprocess.Popen(
                ["nsenter", f"--net=/proc/self/fd/{self.outer_network}", *command] if is_online else command,
                cwd=self.directory,
                env=self.variables,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=[self.outer_network] if is_online else [],
                start_new_session=True,
            )

    def run(self, block: Block) -> str:
        """Gives what the block prints, if it ends as the page says."""
        log, state, script = (self.scratch / name for name in ("output", "variables", "example.py"))
        code = block.code
        if block.language == "python":
            script.write_text(code)
            code = f"python3 '{script}'"
        elif block.mark == "fails":
            *earlier, last = re.split(r"(?<!\\)\n", code.rstrip())
            code = "\n".join([*earlier, f"if {last}\nthen echo 'It should have failed.'; false; fi"])
        command = ["bash", "-o", "errexit", "-o", "pipefail", "-o", "allexport", "-c", f"{code}\nenv -0 > '{state}'"]
        is_build = block.calls("cargo") or block.calls("pip")
        try:
            status = self.start(command, log, is_online=is_build).wait(BUILD_SECONDS if is_build else BLOCK_SECONDS)
        except subprocess.TimeoutExpired:
            raise block.failure("it did not end", log.read_text()) from None
        if status:
            raise block.failure(f"it ended with status {status}", log.read_text())
        self.variables = dict(entry.split("=", 1) for entry in state.read_text().split("\0") if entry)
        self.directory = Path(self.variables["PWD"])
        return log.read_text()

    def check(self, block: Block) -> None:
        """Runs the block, and compares what it prints with its sample."""
        deadline = time.monotonic() + (WAIT_SECONDS if block.mark == "repeat" else 0)
        while faults := differences(block.sample or "...", output := self.run(block)):
            if time.monotonic() >= deadline:
                raise block.failure("\n  ".join(["it does not print its sample", *faults]), output)
            time.sleep(1)

    @contextlib.contextmanager
    def cluster(self, block: Block) -> Iterator[None]:
        """Keeps the block running, from when it has printed the link to its dashboard."""
        log = self.scratch / "cluster"
        process = self.start(["bash", "-c", block.code.strip()], log)
        deadline = time.monotonic() + WAIT_SECONDS
        while "/#/" not in log.read_text():
            if process.poll() is not None or time.monotonic() >= deadline:
                raise block.failure("the cluster did not come up", log.read_text())
            time.sleep(0.1)
        try:
            yield
        finally:
            if process.poll() is not None:
                raise block.failure("the cluster ended early", log.read_text())
            os.killpg(process.pid, signal.SIGINT)
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(WAIT_SECONDS)
        if process.returncode != 0:
            raise block.failure("the cluster did not stop cleanly at Ctrl-C", log.read_text())


def check_first_command(terminal: Terminal, block: Block, programs: Path | None) -> None:
    """The README cannot show its own word counts, so they are compared with those of coreutils."""
    if programs:
        block.code = FIRST_COMMAND.sub("target/release/flint", block.code)
    output = terminal.run(block)
    expected = subprocess.check_output(WORD_COUNTS, shell=True, cwd=terminal.directory, text=True)
    if re.findall(r"^\S+\t\d+$", output, re.MULTILINE) != expected.splitlines():
        raise block.failure(f"the counts should be:\n{expected}", output)


def check_page(page: str, options: argparse.Namespace) -> None:
    blocks = blocks_of(page)
    if page == "README.md" and not FIRST_COMMAND.match(blocks[0].code):
        raise Failure(f"{blocks[0].place}: this is not the first command that docs/performance.md measures")
    with tempfile.TemporaryDirectory() as name, contextlib.ExitStack() as clusters:
        scratch = Path(name)
        copy_checkout(scratch / "clone", options.programs)
        terminal = Terminal(scratch, options.outer_network)
        for block in blocks:
            is_first_command = FIRST_COMMAND.match(block.code)
            is_built = (options.programs and block.calls("cargo")) or (options.venv and block.calls("pip"))
            is_skipped = block.code == TEST_COMMAND or (is_built and not is_first_command)
            print(f"{block.place}: {'skipping ' if is_skipped else ''}{block.code.splitlines()[0]}", flush=True)
            if is_skipped:
                if block.calls("pip"):
                    terminal.variables["PATH"] = f"{options.venv}/bin:{terminal.variables['PATH']}"
            elif is_first_command:
                check_first_command(terminal, block, options.programs)
            elif block.mark == "own terminal":
                clusters.enter_context(Terminal(scratch, options.outer_network).cluster(block))
            else:
                terminal.check(block)


def run_again_in_namespaces() -> None:
    """There only loopback is up, and whatever is left at the end is killed. The outer network stays open for builds."""
    outer_network = os.open("/proc/self/ns/net", os.O_RDONLY)
    os.set_inheritable(outer_network, True)
    unshare = ["unshare", "--net", "--uts", "--pid", "--fork", "--mount-proc", "--kill-child"]
    # Spark must be able to resolve the host's name. The shell stays, to reap orphans.
    shell = ["bash", "-c", 'hostname localhost && ip link set lo up && "$@"; exit $?', "bash"]
    os.execvp("unshare", [*unshare, *shell, sys.executable, *sys.argv, f"--outer-network={outer_network}"])


def main() -> None:
    def directory(text: str) -> Path:
        return Path(text).resolve()

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pages", nargs="*", default=PAGES, help="pages, relative to the checkout (default: both)")
    parser.add_argument("--programs", type=directory, help="skip cargo, and use the tender and flint in this directory")
    parser.add_argument("--venv", type=directory, help="skip pip, and use this environment, with tender and pyspark")
    parser.add_argument("--outer-network", type=int, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.outer_network is None:
        run_again_in_namespaces()
    try:
        for page in options.pages:
            check_page(page, options)
    except Failure as failure:
        sys.exit(str(failure))
    print("The pages work as they are written.")


if __name__ == "__main__":
    main()
