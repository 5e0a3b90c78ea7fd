"""What the engines' tests share."""

import re
import subprocess
import sys
import textwrap

from support import until

import tender

HOSTS = {"a1": "198.18.0.11", "a2": "198.18.0.12"}
MASTER = "198.18.0.1"
NOBODY = 65534
# Nothing is preempted unless a framework asks for this pool.
POLICY = """
preempt_grace = "10s"
[pools.urgent]
min = "cpus:4"
preempt_after = "1s"
"""


class Site:
    def __init__(self, directory, processes):
        self.directory, self.processes = directory, processes
        self.access_file = directory / "master/access.toml"
        self.client = tender.Client(self.access_file)
        self.work = directory / "work"
        self.work.mkdir()

    def start_daemons(self):
        policy = self.write("policy.toml", POLICY)
        self.start(
            "tender-master",
            "--dir",
            self.access_file.parent,
            "--listen",
            f"{MASTER}:5050",
            "--policy",
            policy,
            "--log-level",
            "warn",
        )
        joining = self.access_file.with_name("agent-access.toml")
        until(lambda: joining.exists() and self.access_file.exists())
        for name, address in HOSTS.items():
            flags = ["--dir", self.directory / name, "--name", name, "--access", joining]
            flags += ["--resources", "cpus:2;mem:8GiB", "--env", "GLOO_SOCKET_IFNAME=wire", "--log-level", "error"]
            # Open MPI tells machines apart by their names, and an address is a name that needs no server.
            named = ["unshare", "--uts", "sh", "-c", f'hostname {address} && exec "$@"', "sh"]
            self.start("nsenter", f"--net=/run/netns/{name}", *named, "tender-agent", *flags)
        until(lambda: len(self.client.agents()) == len(HOSTS))

    def write(self, name, text):
        (self.work / name).write_text(textwrap.dedent(text))
        return self.work / name

    def start(self, *words, **options):
        """Starts a program that is ended with the test."""
        process = subprocess.Popen(list(map(str, words)), text=True, **{"stdin": subprocess.DEVNULL, **options})
        self.processes.enter_context(process)
        self.processes.callback(process.terminate)
        return process

    def script(self, source):
        return self.start(sys.executable, self.write("script.py", source), stdout=subprocess.PIPE)

    def call(self, *words, input="", **options):
        return subprocess.run(
            list(map(str, words)), input=input, capture_output=True, text=True, check=False, **options
        )

    def ok(self, *words, **options):
        done = self.call(*words, **options)
        assert done.returncode == 0, re.sub(r"\n\tat .*", "", done.stderr)[-4000:]
        return done.stdout

    def running(self, name):
        return sum(framework["running"] for framework in self.client.frameworks() if framework["name"] == name)

    def framework(self, name):
        (found,) = [framework for framework in self.client.frameworks(all=True) if framework["name"] == name]
        return found

    def assert_hidden_from_other_users(self, secret):
        """Has another user search the processes and the new files for a secret, and look for sockets to write to."""
        bait = self.write("bait", secret)
        new = f"find /tmp /var/tmp /dev/shm {self.directory} -newer {self.work / 'policy.toml'}"
        search = f"""
            grep -lsFf <(cat) /proc/[0-9]*/{{cmdline,environ}} $({new} -type f -readable 2> /dev/null)
            {new} -type s -writable 2> /dev/null
        """
        stranger = {"user": NOBODY, "group": NOBODY, "extra_groups": [], "env": {}}
        found = self.call("/bin/bash", "-c", search, input=secret, **stranger).stdout
        assert set(found.split()) == {str(bait)}, found

    def make_room_for_a_gang(self):
        """Runs half the cluster's worth of another pool, which only frameworks that give way can let in."""
        self.ok("tender", "run", "--pool", "other", "--gang", "--count", 2, "--", "true")


def lines(path):
    return path.read_text().split() if path.exists() else []


def command_lines():
    return subprocess.check_output(["ps", "-eww", "-o", "args"], text=True)
