import os
import signal
import time
from operator import add
from urllib.parse import urlsplit

import distributed
import pytest
import support
from sites import MASTER, lines
from support import Gate, until

import tender
from tender.dask import TenderCluster


def noting(log):
    def slow(number):
        time.sleep(0.2)
        with open(log, "a") as file:
            print(number, file=file)
        return number

    return slow


@pytest.mark.quick
def test_workers_know_their_limits_and_give_way_with_their_data(site):
    with TenderCluster(4, mem="1GiB") as cluster, distributed.Client(cluster) as client:
        cluster.wait_for_workers(4)
        limits = client.run(lambda dask_worker: (dask_worker.state.nthreads, dask_worker.memory_manager.memory_limit))
        assert list(limits.values()) == [(1, 2**30)] * 4
        futures = client.map(noting(site.work / "ran"), range(80))
        until(lambda: len(lines(site.work / "ran")) > 8)
        site.make_room_for_a_gang()
        assert client.submit(sum, futures).result() == sum(range(80))
    assert len(lines(site.work / "ran")) == 80
    assert site.framework("dask")["state"] == "finished"


def test_a_drained_worker_hands_its_data_to_its_replacement(site):
    with TenderCluster(1) as cluster, distributed.Client(cluster) as client:
        cluster.wait_for_workers(1)
        data = client.scatter(41)
        (first,) = site.client.tasks()
        site.ok("tender", "drain", first["agent"])
        until(lambda: first["id"] not in [task["id"] for task in site.client.tasks()])
        assert client.submit(add, data, 1).result() == 42


def test_a_preempted_worker_does_not_wait_for_a_long_task_to_hand_its_data_over(site):
    with (
        TenderCluster(2, cpus=2, env={"PYTHONPATH": os.path.dirname(support.__file__)}) as cluster,
        distributed.Client(cluster) as client,
    ):
        cluster.wait_for_workers(2)
        data = [client.scatter(number, workers=[number]) for number in (0, 1)]
        gate = Gate(site.work)
        waits = [client.submit(gate.wait, number, workers=[number], allow_other_workers=True) for number in (0, 1)]
        gate.reached_by(2)
        site.ok("tender", "run", "--pool", "urgent", "--cpus", 2, "--", "true")
        gate.open()
        assert client.gather(data + waits) == [0, 1, 0, 1]


def counter_class():
    class Counter:
        def count(self):
            return 1

    return Counter


def test_a_worker_with_an_actor_is_not_the_one_to_give_way(site):
    with TenderCluster(4) as cluster, distributed.Client(cluster) as client:
        cluster.wait_for_workers(4)
        actors = [
            client.submit(counter_class(), actor=True, workers=[number], pure=False).result() for number in (1, 3)
        ]
        site.ok("tender", "run", "--pool", "other", "--", "true")
        assert [actor.count().result() for actor in actors] == [1, 1]


def test_workers_with_actors_work_on_when_the_cluster_is_scaled_down(site):
    with TenderCluster(3) as cluster, distributed.Client(cluster) as client:
        cluster.wait_for_workers(3)
        actors = [client.submit(counter_class(), actor=True, workers=[number], pure=False) for number in (0, 1)]
        distributed.wait(actors)
        cluster.scale(1)
        until(lambda: site.running("dask") == 2)
        assert [client.submit(abs, -number, workers=[number]).result() for number in (0, 1)] == [0, 1]
        actors.pop().release()
        until(lambda: site.running("dask") == 1)


def test_a_task_that_waits_for_its_own_child_does_not_keep_a_worker_from_leaving(site):
    def parent(gate):
        with distributed.worker_client() as client:
            if not (gate.directory / "open").exists():
                # The first takes the worker's only thread, so the second is still queued when that is drained.
                place = {"workers": [distributed.get_worker().name], "allow_other_workers": True}
                client.gather([client.submit(gate.wait, number, **place) for number in (0, 1)])
        return "done"

    with (
        TenderCluster(1, env={"PYTHONPATH": os.path.dirname(support.__file__)}) as cluster,
        distributed.Client(cluster) as client,
    ):
        cluster.scheduler.extensions["stealing"].balance = lambda: None
        gate = Gate(site.work)
        result = client.submit(parent, gate)
        gate.reached_by(1)
        (first,) = cluster.scheduler.workers.values()
        until(lambda: len(first.processing) == 3)
        site.ok("tender", "drain", site.client.tasks()[0]["agent"])
        until(lambda: first.status == distributed.Status.closing_gracefully)
        gate.open()
        assert result.result() == "done"


def test_a_recalled_worker_works_on_while_no_peer_can_take_its_data(site):
    def set_status(name, dask_worker):
        dask_worker.memory_manager.memory_pause_fraction = False
        dask_worker.status = distributed.Status[name]

    with TenderCluster(2, cpus=2) as cluster, distributed.Client(cluster) as client:
        cluster.wait_for_workers(2)
        leaver, peer = sorted(cluster.scheduler.workers.values(), key=lambda state: state.name)
        data = client.scatter(41, workers=[leaver.name])
        client.run(set_status, "paused", workers=[peer.address])
        until(lambda: peer.status == distributed.Status.paused)
        own = client.submit(os.getenv, "TENDER_TASK_ID").result()
        site.ok("tender", "drain", *(task["agent"] for task in site.client.tasks() if task["id"] == own))
        until(lambda: cluster._recalled)
        assert [client.submit(add, data, number).result() for number in range(50)] == list(range(41, 91))
        client.run(set_status, "running", workers=[peer.address])
        until(lambda: site.running("dask") == 1)
        assert data.result() == 41


def test_workers_reach_the_scheduler_at_the_host_that_is_named(site, second_address):
    with TenderCluster(1, host=second_address) as cluster, distributed.Client(cluster) as client:
        address = client.submit(lambda: distributed.get_worker().scheduler.address).result()
        assert urlsplit(address).hostname == second_address


def test_a_lost_worker_is_replaced(site):
    with TenderCluster(1) as cluster, distributed.Client(cluster) as client:
        (first,) = cluster.wait_for_workers(1) or client.run(os.getpid).values()
        os.kill(first, signal.SIGKILL)
        assert client.submit(os.getpid).result() != first


def test_it_adapts_to_the_work_and_scales_by_hand(site):
    with TenderCluster() as cluster, distributed.Client(cluster) as client:
        adaptive = cluster.adapt(maximum=3)
        assert client.gather(client.map(noting(site.work / "ran"), range(10))) == list(range(10))
        until(lambda: site.running("dask") == 0)
        adaptive.stop()
        for workers in (2, 1):
            cluster.scale(4)
            cluster.scale(workers)
            until(lambda: (site.running("dask"), len(cluster.scheduler.workers)) == (workers, workers))  # noqa: B023


def test_nobody_without_the_key_can_connect(site):
    with TenderCluster(1) as cluster:
        cluster.wait_for_workers(1)
        site.assert_hidden_from_other_users(cluster.security.tls_client_key.splitlines()[1])
        listening = [
            line.split()[3] for line in site.ok("ss", "--no-header", "--listening", "--tcp", "-n").splitlines()
        ]
        open_to_others = {it for it in listening if not it.startswith("127.")}
        assert open_to_others == {f"{MASTER}:5050", cluster.scheduler_address.removeprefix("tls://")}
        assert urlsplit(cluster.dashboard_link).netloc in listening
        certificate, key = tender._native.self_signed_certificate()
        # This client trusts the cluster, so only the cluster's own check can stop it.
        own = distributed.Security(
            tls_ca_file=cluster.security.tls_ca_file, tls_client_cert=certificate, tls_client_key=key
        )
        for address in (cluster.scheduler_address, *cluster.scheduler.workers):
            with pytest.raises(OSError):
                distributed.Client(address, security=own, timeout=2)


def test_a_worker_that_fits_no_agent_is_an_error(site):
    with pytest.raises(tender.TenderError, match="smaller workers"), TenderCluster(1, mem="1TiB") as cluster:
        cluster.wait_for_workers(1)
    assert site.framework("dask")["state"] == "failed"


def test_a_killed_driver_frees_its_workers(site):
    script = site.script("import time, tender.dask\ncluster = tender.dask.TenderCluster(2)\ntime.sleep(600)")
    until(lambda: site.running("dask") == 2)
    script.kill()
    until(lambda: site.framework("dask")["state"] == "killed")
