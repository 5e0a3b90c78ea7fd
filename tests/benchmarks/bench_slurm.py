#!/usr/bin/env python3
"""Slurm: slurmctld with on-disk state, one slurmd and a private munged. No accounting, no cgroups."""

import contextlib
import os
import shlex
import shutil
from collections.abc import Iterator
from pathlib import Path

import common

CONFIG = """
ClusterName=bench
SlurmctldHost=localhost(127.0.0.1)
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthType=auth/munge
AuthInfo=socket={dir}/munge.sock
StateSaveLocation={dir}/state
SlurmdSpoolDir={dir}/spool
SlurmctldPidFile={dir}/slurmctld.pid
SlurmdPidFile={dir}/slurmd.pid
SlurmctldDebug=error
SlurmdDebug=error
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/pgid
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerType=sched/builtin
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0
MaxArraySize=100001
MaxJobCount=200000
SlurmdParameters=config_overrides
ReturnToService=2
NodeName=localhost NodeAddr=127.0.0.1 CPUs={slots}
PartitionName=main Nodes=localhost Default=YES State=UP
"""


def run(count: int, argv: list[str]) -> None:
    """Each task is a job of its own, started by srun, at most SLOTS at a time."""
    srun = ["srun", "--quiet", "--ntasks=1", *argv]
    if count == 1:
        common.output(srun, input="")
    else:
        common.output(["xargs", "-P", common.SLOTS, "-I{}", *srun], input="task\n" * count)


def run_steps(count: int, argv: list[str]) -> None:
    """The tasks as steps of one job that holds all the slots, SLOTS at a time."""
    common.output(["salloc", "--quiet", f"--ntasks={common.SLOTS}", "xargs", "-P", common.SLOTS, "-I{}",
                   "srun", "--quiet", "--overlap", "--ntasks=1", *argv], input="task\n" * count)


def run_array(count: int, argv: list[str]) -> None:
    """The tasks as one job array. The queue is polled, since `sbatch --wait` sleeps for seconds."""
    job = common.output(["sbatch", "--parsable", f"--array=1-{count}", "--output=/dev/null", "--wrap", shlex.join(argv)])
    states = ["squeue", "--noheader", "--array", "--format=%T", f"--jobs={job}"]
    common.wait_until(lambda: not common.output(states), "the array", timeout=900, interval=0.2)
    if set(common.output([*states, "--states=all"]).split()) != {"COMPLETED"}:
        raise RuntimeError("tasks failed")


def node_is_idle() -> bool:
    return common.output(["sinfo", "--noheader", "--format=%T"]) == "idle"


@contextlib.contextmanager
def cluster(directory: Path) -> Iterator[tuple[common.Run, common.Pids]]:
    for name in ("state", "spool"):
        (directory / name).mkdir()
    (directory / "slurm.conf").write_text(CONFIG.format(dir=directory, slots=common.SLOTS))
    # Unused, but stops slurmd from asking systemd for a scope on hosts with cgroup v2.
    (directory / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
    os.environ["SLURM_CONF"] = str(directory / "slurm.conf")
    key, socket = directory / "munge.key", directory / "munge.sock"
    key.touch(0o600)
    key.write_bytes(os.urandom(128))
    munged = ["munged", "--foreground", "--origin=127.0.0.1", f"--key-file={key}", f"--socket={socket}",
              f"--pid-file={directory}/munge.pid", f"--seed-file={directory}/munge.seed"]
    with contextlib.ExitStack() as stack:
        def start(argv: list[str]) -> int:
            return stack.enter_context(common.daemon(argv, directory / f"{argv[0]}.log")).pid

        pids = {"munged": start(munged)}
        common.wait_until(socket.exists, "munged")
        pids["server"] = start(["slurmctld", "-D"])
        common.wait_until(lambda: common.listening(6817), "slurmctld")
        pids["worker"] = start(["slurmd", "-D", "-N", "localhost"])
        common.wait_until(node_is_idle, "the node")
        yield run, lambda: pids


if __name__ == "__main__":
    parser = common.parser(__doc__, samples=100, tasks=100)
    parser.add_argument("--step-tasks", type=int, default=500, help="tasks in each run of job steps")
    args = parser.parse_args()
    common.require(shutil.which("slurmctld") or "slurmctld")
    common.isolate()
    # Slurm resolves no IPv4 name at all while 127.0.0.1 is the host's only address.
    common.output(["ip", "address", "add", "127.0.0.2/8", "dev", "lo"])
    figures = common.measure(cluster, args, lambda _: {
        "array_tasks_per_s": common.throughput(run_array, args.tasks, 1),
        "step_tasks_per_s": common.throughput(run_steps, args.step_tasks, args.runs),
    })
    common.report("slurm", common.output(["slurmd", "-V"]).split()[-1], figures)
