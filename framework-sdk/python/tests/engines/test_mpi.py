"""`tender run --mpi`. The quick test has the MPICH of this Python; the others have MPICH 4, and Open MPI 4 and 5."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
from images import libraries_of, write_image
from sites import command_lines
from support import until

INSTALLED = Path(__file__).parents[4] / "target/tmp"
# `.ci/slow` installs these. Each is the path of `mpirun` or of `mpicc`. Debian's MPICH 4.0 is not among them, as over
# TCP it often hangs in `MPI_Finalize`, under its own `mpirun` too.
MPIS = {
    "mpich": f"{INSTALLED}/mpich4/bin/{{}}",
    "openmpi": "/usr/bin/{}.openmpi",
    "openmpi5": f"{INSTALLED}/openmpi5/bin/{{}}",
}
RUN = ["tender", "run", "--mpi", "--here", "--mem", 200]
OF_ANOTHER_JOB = {"PMI_RANK": "0", "PMI_SIZE": "1", "PMIX_RANK": "0", "PMIX_NAMESPACE": "other"}
OF_ANOTHER_JOB |= {"OMPI_UNIVERSE_SIZE": "1", "OMPI_MCA_ess": "^singleton", "OMPI_MCA_pml": "this-program-is-for-other"}


@pytest.mark.quick
def test_ranks_on_two_hosts_are_one_world_and_each_is_in_its_own_task(site):
    program = site.write(
        "world.py",
        """
        import os, sys
        from mpi4py.MPI import COMM_WORLD as world
        assert world.rank == int(os.environ["TENDER_TASK_INDEX"])
        tasks = set(world.allgather(os.environ["TENDER_TASK_ID"]))
        print(world.size, len(tasks), world.bcast(sys.stdin.read()))
        """,
    )
    out = site.ok(*RUN, "--count", 4, "--tag", "--", "python", program, input="typed")
    assert sorted(out.splitlines()) == [f"[{rank}] 4 4 typed" for rank in range(4)]


class Mpi:
    """One of the MPIs, as if it were the only one, with `ranks.c` built for it."""

    def __init__(self, family, directory):
        (directory / family).mkdir()
        (directory / family / "mpirun").write_text(f'#!/bin/sh\nexec {MPIS[family].format("mpirun")} "$@"\n')
        (directory / family / "mpirun").chmod(0o755)
        self.env = {**os.environ, "PATH": f"{directory / family}:{os.environ['PATH']}"}
        self.program = directory / family / "ranks"
        source = Path(__file__).with_name("ranks.c")
        subprocess.run(
            [MPIS[family].format("mpicc"), "-Wall", "-Wextra", "-Werror", "-o", self.program, source], check=True
        )


@pytest.fixture(params=MPIS)
def mpi(request, site):
    return Mpi(request.param, site.work)


@pytest.mark.parametrize("count", [1, 4])
def test_the_world_has_the_size_of_the_gang_and_a_machines_ranks_share_memory(site, mpi, count):
    out = site.ok(*RUN, "--count", count, "--", mpi.program, env={**mpi.env, **OF_ANOTHER_JOB})
    assert out.splitlines() == [f"world {count}, node {min(count, 2)}"] * count


@pytest.mark.parametrize(("deed", "status"), [("exit", 7), ("abort", 7), ("crash", 128 + 9)])
def test_a_rank_that_fails_ends_the_job_with_its_status(site, mpi, deed, status):
    done = site.call(*RUN, "--count", 4, "--", mpi.program, deed, env=mpi.env)
    assert "world 4" in done.stdout
    assert done.returncode == status, done.stderr
    until(lambda: "help-mpi" not in command_lines())


def test_ranks_run_in_an_image(site):
    mpi = Mpi("mpich", site.work)
    binaries = ["/bin/sh", *map(MPIS["mpich"].format, ["mpirun", "hydra_pmi_proxy"]), mpi.program]
    paths = [*binaries, *libraries_of(*binaries, shutil.which("tender")), mpi.program.with_name("mpirun")]
    image = write_image(site.work / "image", paths, {"Env": [f"PATH={mpi.program.parent}:/usr/bin"]})
    out = site.ok("tender", "run", "--mpi", "--image", image, "--count", 4, "--", "ranks")
    assert out.splitlines() == ["world 4, node 1"] * 4


def test_an_uploaded_file_does_not_hide_a_program_of_its_name(site):
    assert site.ok(*RUN, "--file", site.write("echo", "data"), "--count", 1, "--", "echo", "ran") == "ran\n"


def test_a_path_names_the_shipped_program_before_one_in_the_directory(site):
    (site.work / "build").mkdir()
    for name, word in ("a.out", "stale"), ("build/a.out", "shipped"):
        site.write(name, f"#!/bin/sh\necho {word}").chmod(0o755)
    assert site.ok(*RUN, "--file", "build/a.out", "--count", 1, "--", "./a.out") == "shipped\n"


def test_a_program_for_the_other_mpi_fails_and_does_not_run_alone(site):
    mpich, openmpi = Mpi("mpich", site.work), Mpi("openmpi", site.work)
    for launcher, program in [(mpich, openmpi), (openmpi, mpich)]:
        done = site.call(*RUN, "--count", 2, "--", program.program, env=launcher.env)
        assert done.returncode != 0 and "world" not in done.stdout
        assert "this-program-is-for" in done.stderr


@pytest.mark.parametrize(
    ("words", "message"), [(["--env", "PATH=/nowhere", "--", "/bin/true"], "no mpirun"), (["--", "absent"], '"absent"')]
)
def test_what_is_missing_is_said_once(site, words, message):
    done = site.call(*RUN, "--count", 3, *words)
    assert (done.returncode, done.stderr.count(message)) == (127, 1), done.stderr
