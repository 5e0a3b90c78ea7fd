import signal
from pathlib import Path

import pytest
from support import start_script, until

import tender


def test_a_job_from_submission_to_its_logs(client):
    script = 'echo "$WORD $1"; echo oops >&2; exit 4'
    job = client.submit(["sh", "-c", script, "sh", "--not-a-flag"], name="-odd", env={"WORD": "a=b c"}, mem="64MiB")
    assert client.wait(job) == 4
    assert (client.logs("-odd"), client.logs(job, "stderr").splitlines()[0]) == ("a=b c --not-a-flag\n", "oops")
    assert [row["exit_status"] for row in client.frameworks(all=True) if row["id"] == job] == [4]
    assert [task["exit_code"] for task in client.tasks(all=True, framework=job) if task["kind"] == "command"] == [4]


def test_a_job_is_killed(client):
    job = client.submit(["sleep", "1000"])
    with pytest.raises(TimeoutError):
        client.wait(job, timeout=0.1)
    client.kill(job)
    assert client.wait(job) != 0
    assert client.inspect(job)["state"] == "killed"


def test_a_refusal_is_an_exception(client):
    with pytest.raises(tender.TenderError, match="nobody"):
        client.kill("nobody")
    with pytest.raises(tender.TenderError, match="--colour"):
        client.submit(["true"], colour="red")


def test_closing_a_local_cluster_ends_what_runs_on_it():
    with tender.LocalCluster(agents=3, resources="cpus:1;mem:1GiB") as cluster:
        assert [agent["total"]["cpus"] for agent in tender.Client(cluster.access_file).agents()] == [1, 1, 1]
        future = tender.Executor(cluster=cluster).submit(signal.pause)
    assert future.done() and not cluster.access_file.parent.exists()


def test_a_callback_may_close_the_cluster():
    cluster = tender.LocalCluster(resources="cpus:1;mem:1GiB")
    tender.Executor(cluster=cluster).submit(abs, 0).add_done_callback(lambda _: cluster.close())
    until(lambda: not cluster.access_file.parent.exists())


def test_a_local_cluster_says_why_it_cannot_start():
    with pytest.raises(tender.TenderError, match="many"):
        tender.LocalCluster(resources="cpus:many")


def test_a_local_cluster_does_not_outlive_its_process(tmp_path):
    source = """
        import os, tender
        cluster = tender.LocalCluster(resources="cpus:1;mem:1GiB")
        pool = tender.Executor(cluster=cluster)
        print(cluster.access_file.parent, pool.submit(os.getpid).result(), flush=True)
        os.kill(os.getpid(), 9)
    """
    directory, worker = start_script(tmp_path, source).communicate()[0].split()
    until(lambda: not Path(directory).exists() and not Path("/proc", worker).exists())
