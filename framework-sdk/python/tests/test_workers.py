"""How an executor's workers come and go."""

import asyncio
import concurrent.futures
import gc
import os
import signal
import sys
import time

import pytest
from support import Gate, cli, run_script, start_script, task_id, until

import tender


def workers(client, pool):
    return [task for task in client.tasks(framework=pool.id) if task["kind"] == "executor"]


def test_workers_follow_the_backlog(client, tmp_path):
    gate = Gate(tmp_path)
    with tender.Executor(3, idle_timeout=0.2) as pool:
        assert client.inspect(pool.id)["pending"] == 0
        futures = [pool.submit(gate.wait, n) for n in range(5000)]
        gate.reached_by(3)
        # The master knows of the workers alone.
        assert (len(workers(client, pool)), client.inspect(pool.id)["pending"]) == (3, 0)
        gate.open()
        assert [future.result() for future in futures] == list(range(5000))
        until(lambda: not workers(client, pool))
        assert pool.submit(abs, -1).result() == 1
    assert client.inspect(pool.id)["state"] == "finished"


def test_slow_calls_after_quick_ones_still_run_side_by_side(cluster, tmp_path):
    gate = Gate(tmp_path)
    with tender.Executor(3) as pool:
        for _ in range(200):
            pool.submit(abs, 0).result()
        futures = [pool.submit(gate.wait, True) for _ in range(3)]
        gate.reached_by(3)
        gate.open()
    assert all(future.result() for future in futures)


def test_a_call_that_keeps_killing_its_worker_fails_alone(cluster):
    with tender.Executor(2) as pool:
        futures = [pool.submit(lambda n: os.abort() if n == 150 else n, n) for n in range(300)]
        error = futures.pop(150).exception()
        assert isinstance(error, tender.WorkerCrashed) and "SIGABRT" in str(error)
        assert [future.result() for future in futures] == [n for n in range(300) if n != 150]


@pytest.mark.skipif(os.geteuid() != 0, reason="limits need cgroups")
def test_a_call_that_needs_too_much_memory_is_told_its_limit(cluster):
    with tender.Executor(1, mem=100) as pool, pytest.raises(tender.WorkerCrashed, match="memory.*100 MiB"):
        pool.submit(lambda: len(b"x" * (400 << 20))).result()


def test_a_call_cannot_pass_for_a_lost_connection_for_ever(cluster):
    with tender.Executor(1) as pool:
        assert "exit code 75" in str(pool.submit(os._exit, 75).exception())


def test_a_call_runs_again_however_often_its_worker_is_killed(client, tmp_path):
    gate = Gate(tmp_path)
    with tender.Executor(1) as pool:
        future, killed = pool.submit(gate.wait, "done"), set()
        for count in range(1, 5):
            [worker] = set(gate.reached_by(count)) - killed
            client.kill(worker)
            killed.add(worker)
        gate.open()
        assert future.result() == "done"


def test_it_gives_way_between_calls(client, tmp_path):
    def note(n):
        time.sleep(0.05)
        with open(tmp_path / "ran", "a") as ran:
            print(n, file=ran)

    with tender.Executor() as pool:
        futures = [pool.submit(note, n) for n in range(20_000)]
        until(lambda: len(workers(client, pool)) == 6)
        with tender.Executor(1, pool="other", cpus=2) as other:
            assert other.submit(abs, -1).result() == 1
        until(lambda: len(workers(client, pool)) == 6)
        pool.shutdown(cancel_futures=True)
    finished = [n for n, future in enumerate(futures) if not future.cancelled()]
    assert sorted(map(int, (tmp_path / "ran").read_text().split())) == finished


@pytest.mark.parametrize(("deadline", "runs"), [("1h", 1), ("0s", 2)])
def test_a_drain_moves_the_worker(tmp_path, deadline, runs):
    gate = Gate(tmp_path)
    with tender.LocalCluster(2, "cpus:1;mem:1GiB") as cluster, tender.Executor(1, cluster=cluster) as pool:
        client, future = tender.Client(cluster), pool.submit(gate.wait, "done")
        [worker] = gate.reached_by(1)
        agent = client.inspect(worker)["agent"]
        cli(cluster, "drain", agent, "--deadline", deadline)
        gate.reached_by(runs)
        gate.open()
        assert future.result() == "done"
        until(lambda: pool.submit(task_id).result() != worker)
        assert len(gate.reached_by(1)) == runs


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"python": "/nowhere/python"}, 'cannot run "/nowhere/python"'),
        ({"initializer": lambda: 1 / 0}, "ZeroDivisionError"),
        ({"cpus": 64}, "64"),
    ],
)
def test_workers_that_cannot_start_give_one_message(client, capsys, options, message):
    with tender.Executor(**options) as pool:
        errors = [future.exception() for future in [pool.submit(abs, n) for n in range(3)]]
        assert all(isinstance(error, concurrent.futures.BrokenExecutor) and message in str(error) for error in errors)
        with pytest.raises(concurrent.futures.BrokenExecutor, match=message):
            pool.submit(abs, 0)
    assert (capsys.readouterr(), client.inspect(pool.id)["state"]) == (("", ""), "failed")


def test_a_python_of_another_version_is_named(cluster, tmp_path):
    python = tmp_path / "python"
    pretend = (
        "import runpy, sys; sys.version_info = (3, 1); del sys.argv[0]; runpy.run_path(sys.argv[0], None, '__main__')"
    )
    python.write_text(f'#!/bin/sh\nexec {sys.executable} -c "{pretend}" "$@"\n')
    python.chmod(0o755)
    with tender.Executor(python=python) as pool, pytest.raises(concurrent.futures.BrokenExecutor) as raised:
        pool.submit(abs, 0).result()
    assert f"is Python 3.1 on the worker, but the caller has Python 3.{sys.version_info.minor}" in str(raised.value)


def test_an_executor_that_is_killed_breaks(client, tmp_path):
    gate = Gate(tmp_path)
    with tender.Executor(1) as pool:
        futures = [pool.submit(gate.wait) for _ in range(2)]
        gate.reached_by(1)
        client.kill(pool.id)
        assert all(isinstance(future.exception(), concurrent.futures.BrokenExecutor) for future in futures)


def test_an_executor_that_is_dropped_finishes_its_calls(client):
    pool = tender.Executor(1)
    id, results = pool.id, pool.map(abs, [-1, -2])
    del pool
    assert list(results) == [1, 2]
    until(lambda: client.inspect(id)["state"] == "finished")


def test_futures_that_are_kept_hold_no_sockets(cluster):
    gc.collect()
    before, futures = len(os.listdir("/proc/self/fd")), []
    for _ in range(3):
        with tender.Executor(1) as pool:
            futures.append(pool.submit(abs, -1))
    until(lambda: len(os.listdir("/proc/self/fd")) <= before)
    assert [(future.result(), future.running(), future.cancel()) for future in futures] == [(1, False, False)] * 3


def test_every_future_is_cancelled_though_that_is_interrupted(cluster):
    def interrupt(_):
        raise KeyboardInterrupt

    with tender.Executor(1) as pool:
        futures = [pool.submit(time.sleep, 1000) for _ in range(10)]
        futures[5].add_done_callback(interrupt)
        with pytest.raises(KeyboardInterrupt):
            pool.abort()
    assert not concurrent.futures.wait(futures).not_done


def test_a_callback_sees_its_siblings_as_cancelled(cluster):
    seen = []
    with tender.Executor(1) as pool:
        futures = [pool.submit(time.sleep, 1000) for _ in range(4)]
        for future, sibling in [(futures[2], futures[3]), (futures[3], futures[2])]:
            future.add_done_callback(lambda _, sibling=sibling: seen.append((sibling.running(), sibling.cancel())))
        pool.abort()
    assert seen == [(False, True)] * 2


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
def test_every_future_ends_though_its_callback_exits(cluster, tmp_path):
    gate = Gate(tmp_path)
    with tender.Executor(1) as pool:
        futures = [pool.submit(gate.wait) for _ in range(5)]
        for future in futures:
            future.add_done_callback(sys.exit)
        gate.open()
    assert all(future.done() for future in futures)


def test_a_cancelled_coroutine_aborts_its_executor(client):
    with pytest.raises(asyncio.CancelledError), tender.Executor() as pool:
        pool.submit(time.sleep, 1000)
        raise asyncio.CancelledError
    assert client.inspect(pool.id)["state"] == "killed"


def test_the_interpreter_waits_for_calls_at_its_exit(client, tmp_path):
    source = """
        import atexit

        @atexit.register
        def too_late():
            try:
                pool.submit(abs, 0)
            except RuntimeError as error:
                print(error)

        import tender
        pool = tender.Executor(name="unclosed")
        pool.submit(print, "apple")
    """
    assert run_script(tmp_path, source) == "apple\ncannot schedule new futures after shutdown\n"
    assert client.inspect("unclosed")["state"] == "finished"


@pytest.mark.parametrize(
    "ending", ["with pool: future.result()", "with pool: print()", "future.result()"], ids=["result", "exit", "no-with"]
)
def test_ctrl_c_leaves_nothing_running(client, tmp_path, ending):
    source = f"""
        import signal, time, tender
        signal.signal(signal.SIGINT, signal.default_int_handler)
        pool = tender.Executor()
        future = pool.submit(lambda: print(pool_id) or time.sleep(1000)) if (pool_id := pool.id) else None
        {ending}
    """
    script = start_script(tmp_path, source)
    id = until(lambda: script.stdout.readline().strip())
    script.send_signal(signal.SIGINT)
    assert script.communicate()[1].endswith("KeyboardInterrupt\n")
    assert client.inspect(id)["state"] == "killed"


def test_a_forked_child_is_refused_and_harms_nothing(cluster, tmp_path):
    source = """
        import os, sys, tender, warnings
        warnings.simplefilter("ignore")
        pool = tender.Executor(1)
        if os.fork() == 0:
            print(pool.submit(abs, 0).exception())
            sys.exit()
        os.wait()
        print(pool.submit(abs, -1).result())
    """
    refusal = "this object was created before the process was forked; create a new one in this process"
    assert run_script(tmp_path, source) == f"{refusal}\n1\n"


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"max_workers": 0}, ValueError),
        ({"mem": "lots"}, ValueError),
        ({"constraints": "rack=r1"}, TypeError),
        ({"env": {"N": 1}}, TypeError),
        ({"idle_timeout": -1}, ValueError),
        ({"files": ["/nowhere"]}, tender.TenderError),
        ({"cluster": "/nowhere/access.toml"}, tender.TenderError),
    ],
)
def test_bad_settings_are_refused_at_once(client, options, error):
    with pytest.raises(error):
        tender.Executor(**options)
    assert client.frameworks() == []
