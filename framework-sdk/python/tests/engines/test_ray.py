import os
import sys
import time

import pytest
import ray
import support
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy
from sites import command_lines
from support import Gate, until

import tender.ray


def task_id():
    return ray.get(ray.remote(lambda: os.environ["TENDER_TASK_ID"]).remote())


def is_gone():
    return not any(name in command_lines() for name in ("raylet", "gcs_server", "ray::"))


@pytest.mark.quick
def test_work_runs_in_tasks_and_nothing_is_left(site):
    with tender.ray.cluster(workers=2, cpus=2):
        assert ray.cluster_resources()["CPU"] == 4
        assert task_id() in [task["id"] for task in site.client.tasks()]
        site.assert_hidden_from_other_users(os.environ["RAY_AUTH_TOKEN"])
    assert site.framework("ray")["state"] == "finished"
    until(is_gone)


def test_a_lost_node_is_replaced(site):
    with tender.ray.cluster():
        first = task_id()
        site.ok("tender", "kill", first)
        until(lambda: first not in [task["id"] for task in site.client.tasks()])
        assert task_id() != first


def test_idle_nodes_give_way(site):
    with tender.ray.cluster(workers=2, cpus=2):
        site.make_room_for_a_gang()
        assert task_id()


@pytest.mark.parametrize("actors_node", [0, 1])
def test_a_busy_node_gives_way_and_one_with_an_actor_stays(site, actors_node):
    @ray.remote
    class Host:
        def task(self):
            return os.environ["TENDER_TASK_ID"]

    with tender.ray.cluster(workers=2, cpus=2):
        there = NodeAffinitySchedulingStrategy(tender.ray._look()[actors_node][0], soft=False)
        actor = Host.options(num_cpus=1, scheduling_strategy=there).remote()
        home = ray.get(actor.task.remote())
        sleep = ray.remote(lambda: time.sleep(0.5))
        backlog = [sleep.remote() for _ in range(2000)]
        site.make_room_for_a_gang()
        assert ray.get(actor.task.remote()) == home
        assert ray.wait(backlog, num_returns=len(backlog), timeout=0)[1]


def test_a_node_whose_actor_is_still_starting_stays(site):
    @ray.remote(num_cpus=1)
    class Model:
        def __init__(self, gate):
            gate.wait()

    with tender.ray.cluster(workers=2, cpus=2, env={"PYTHONPATH": os.path.dirname(support.__file__)}):
        gate = Gate(site.work)
        _model = Model.remote(gate)
        gate.reached_by(1)
        until(lambda: sorted(load.name for _, load in tender.ray._look().values()) == ["IDLE", "STATE"])
        site.make_room_for_a_gang()
        assert gate.reached_by(1)[0] in [task["id"] for task in site.client.tasks()]


def test_nodes_reach_the_head_at_the_host_that_is_named(site, second_address):
    with tender.ray.cluster(host=second_address):
        head = ray.get(ray.remote(lambda: ray.get_runtime_context().gcs_address).remote())
        assert head.startswith(f"{second_address}:")


def test_two_clusters_share_a_machine_and_neither_admits_the_other(site):
    other = site.script(
        """
        import time, tender.ray
        with tender.ray.cluster(name="other", constraints=["name=a1"]) as context:
            print(context.address_info["gcs_address"], context.address_info["session_dir"], flush=True)
            time.sleep(600)
        """
    )
    address, directory = other.stdout.readline().split()
    with tender.ray.cluster(constraints=["name=a1"]):
        assert task_id().startswith(site.framework("ray")["id"] + ".")
        stranger = site.call(sys.executable, "-c", f"import ray; ray.init('{address}')")
        assert stranger.returncode != 0 and "token" in stranger.stderr.lower()
    other.kill()
    until(lambda: site.framework("other")["state"] == "killed")
    until(is_gone)
    until(lambda: not os.path.exists(os.path.dirname(directory)))


def test_a_node_that_fits_no_agent_is_an_error(site):
    with pytest.raises(tender.TenderError, match="smaller workers"), tender.ray.cluster(cpus=64):
        pass


def test_a_block_whose_framework_is_killed_raises(site):
    with pytest.raises(tender.TenderError), tender.ray.cluster():
        site.ok("tender", "kill", "ray")
        until(lambda: not site.client.tasks())
        task_id()
