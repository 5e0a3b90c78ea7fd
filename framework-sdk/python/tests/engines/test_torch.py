"""Gangs of Debian's PyTorch, which is for Debian's own Python."""

import subprocess
from pathlib import Path

import pytest
from support import until

TRAIN = Path(__file__).parents[4] / "examples/train.py"
PYTHON = "/usr/bin/python3"
# Each member has a whole agent.
RUN = ["tender", "run", "--gang", "--count", 2, "--cpus", 2, "--mem", "2GiB", "--"]


def weights(output):
    return [float(word) for word in output.splitlines()[-1].split()]


def alone(site):
    return pytest.approx(weights(site.ok(PYTHON, TRAIN, "alone.pt")), abs=1e-12)


@pytest.mark.quick
def test_two_hosts_under_torchrun_reach_the_weights_of_one_process(site):
    # Without a choice of where the workers' output goes, Debian's torchrun fails under Python 3.11.
    out = site.ok(*RUN, "/usr/bin/torchrun", "--redirects=1", "--tee=1", TRAIN, site.work / "gang.pt")
    assert "2 processes begin at step 0" in out
    assert weights(out.replace("[default0]:", "")) == alone(site)


def test_a_preempted_gang_goes_on_from_its_checkpoint(site):
    checkpoint = site.work / "gang.pt"
    job = site.start(*RUN, PYTHON, TRAIN, checkpoint, "--pause", 0.4, stdout=subprocess.PIPE)
    until(checkpoint.exists)
    site.ok("tender", "run", "--pool", "urgent", "--cpus", 2, "--", "true")
    out = job.communicate()[0]
    first, second = [int(line.split()[-1]) for line in out.splitlines() if line.startswith("2 processes")]
    assert (job.returncode, first) == (0, 0) and second > 0
    assert weights(out) == alone(site)
