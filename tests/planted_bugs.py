#!/usr/bin/env python3
"""Plants one bug at a time in a copy of the source, and fails unless the fault simulation catches each."""

import argparse
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]
COPY = ROOT / "target/planted"
SIMULATE = ["cargo", "test", "--workspace", "--test", "cluster", "--", "--nocapture", "every_promise_holds"]


class Bug(NamedTuple):
    what: str
    file: str
    right: str
    wrong: str


BUGS = [
    Bug("the agent does not send statuses again", "agent/src/core/mod.rs", "self.resend(None);", ""),
    Bug("the agent lets lost tasks run on", "agent/src/core/mod.rs",
        "task.held.epoch != epoch", "task.held.epoch != epoch && task.held.epoch == epoch"),
    Bug("the agent does not journal a spawn", "agent/src/core/processes.rs",
        "self.record(Record::Spawning(launch.task));", ""),
    Bug("the agent trusts its journal after a reboot", "agent/src/core/processes.rs",
        "self.state.has_lost_state() || ", ""),
    Bug("a deposed leader's proposals count", "master/core/src/state/mod.rs",
        "proposal.term == self.term", "proposal.term <= self.term"),
    Bug("the master answers for an agent that is away", "master/core/src/leader/recovery.rs",
        "&& self.agents.session(epoch.agent).is_none()", "&& false"),
    Bug("the master says that a lost task never started", "master/core/src/leader/recovery.rs",
        "self.registry.is_epoch_valid(epoch, id.framework) && !self", "epoch.number > 0 && !self"),
    Bug("the SDK does not reconcile", "framework-sdk/src/scheduler/core/launches.rs",
        "self.calls.push(Call::Reconcile(task.claim(id)));", ""),
    Bug("the SDK passes on a second end", "framework-sdk/src/scheduler/core/launches.rs",
        "_ if task.ended => false,", ""),
    Bug("the SDK acknowledges before the checkpoint", "framework-sdk/src/scheduler/core/launches.rs",
        "if self.checkpoints.are_kept {", "if false {"),
    Bug("the leader confirms an end before it is stored", "master/core/src/controllers/recorder/mod.rs",
        "pending.kept.push((task.agent, task.id));",
        "self.actions.push(Action::ConfirmRecords(task.agent, vec![task.id]));"),
    Bug("the history counts a repeated end again", "master/history/src/writing.rs",
        "|known| known.task.id == new.task.id", "|_| false"),
]


def planted(bug: Bug) -> str:
    source = (ROOT / bug.file).read_text()
    if source.count(bug.right) != 1:
        sys.exit(f"{bug.file} no longer has exactly one {bug.right!r}")
    return source.replace(bug.right, bug.wrong)


def first_failure(seeds: int) -> str | None:
    environment = {**os.environ, "SEEDS": str(seeds), "CARGO_TARGET_DIR": str(COPY / "target")}
    with subprocess.Popen(SIMULATE, cwd=COPY, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE,
                          text=True, start_new_session=True) as cargo:
        log = ""
        for line in cargo.stderr or []:
            log += line
            if failure := re.search(r"panicked at .*\n(.*)\n(?s:.*)replay that with SEED=(\d+)", log):
                os.killpg(cargo.pid, signal.SIGKILL)
                return f"seed {failure[2]}: {failure[1][:100]}"
    if cargo.returncode != 0:
        sys.exit(log)
    return None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=1000, help="how many to try on each bug")
    parser.add_argument("--check", action="store_true", help="only see that each bug can still be planted")
    args = parser.parse_args()
    sources = {bug: planted(bug) for bug in BUGS}
    if args.check:
        return
    shutil.copytree(ROOT, COPY, ignore=shutil.ignore_patterns("target", ".git"), dirs_exist_ok=True,
                    copy_function=shutil.copy)
    missed = 0
    for bug, source in sources.items():
        (COPY / bug.file).write_text(source)
        failure = first_failure(args.seeds)
        shutil.copy(ROOT / bug.file, COPY / bug.file)
        print(f"{bug.what}: {failure or 'MISSED'}", flush=True)
        missed += failure is None
    sys.exit(f"{missed} were missed" if missed else 0)


if __name__ == "__main__":
    main()
