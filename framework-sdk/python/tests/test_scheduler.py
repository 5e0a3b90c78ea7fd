import subprocess
import sys
from pathlib import Path

import pytest

import tender


def next_of(scheduler, kind, **fields):
    matches = (e for e in scheduler if isinstance(e, kind) and all(getattr(e, k) == v for k, v in fields.items()))
    return next(matches)


def test_the_example(client):
    example = Path(__file__).parents[3] / "examples/hello.py"
    assert subprocess.check_output([sys.executable, example], text=True).count(": hello from local-") == 10
    assert client.inspect("hello")["state"] == "finished"


def test_an_unanswered_offer_is_declined_at_the_next_event(cluster):
    with tender.Scheduler("slow") as scheduler:
        scheduler.declare(tender.Demand(1, cpus=3, constraints=["name=local-1"]))
        # The second can come only if the first has been declined, though it is still referred to.
        first, second = next_of(scheduler, tender.Offer), next_of(scheduler, tender.Offer)
        assert (first.agent_name, first.resources, first.tasks) == ("local-1", {"cpus": 3, "mem": 128}, 1)
        with pytest.raises(RuntimeError, match="was declined"):
            first.accept([tender.Task(["true"])])
        [task] = second.accept([tender.Task(["true"])])
        assert next_of(scheduler, tender.Status, ended=True).task == task
        assert scheduler.next_event(timeout=0) is None


def test_a_task_gets_its_files_and_gives_its_results(cluster, tmp_path):
    (tmp_path / "in.txt").write_text("shipped")
    with tender.Scheduler("files") as scheduler:
        script = 'cp in.txt out.txt; echo "$WORD" >&2; exit 3'
        task = tender.Task(["sh", "-c", script], env={"WORD": "a b"}, files=[scheduler.ship(tmp_path / "in.txt")])
        scheduler.declare(tender.Demand(1))
        next_of(scheduler, tender.Offer).accept([task])
        end = next_of(scheduler, tender.Status, ended=True)
        assert (end.state, end.exit_code, end.reason) == ("failed", 3, "exit code 3")
        assert (scheduler.output(end, "stderr"), scheduler.download(end, "out.txt")) == (b"a b\n", b"shipped")


def test_a_gang_starts_whole(cluster):
    with tender.Scheduler("gang") as scheduler:
        demands = scheduler.declare_gang(tender.Demand(1, cpus=3, resources="ports:1"), tender.Demand(2))
        offer = next_of(scheduler, tender.GangOffer)
        assert [member.demand for member in offer.members] == [demands[0], demands[1], demands[1]]
        with pytest.raises(ValueError, match="exactly one task for each member"):
            offer.accept([tender.Task(["true"])])
        tasks = offer.accept(tender.Task(["echo", str(offer.members[0].ports[0])]) for _ in offer.members)
        assert {next_of(scheduler, tender.Status, state="finished").task for _ in tasks} == set(tasks)


def test_six_sixths_fit_one_gpu_and_a_gang_keeps_to_one_agent():
    with (
        tender.LocalCluster(agents=2, resources="cpus:6;mem:4GiB;gpus:1") as cluster,
        tender.Scheduler("parts", cluster=cluster) as scheduler,
    ):
        scheduler.declare_gang(tender.Demand(6, gpus=1 / 6), same="name")
        members = next_of(scheduler, tender.GangOffer).members
        assert (len({member.agent_name for member in members}), members[0].resources["gpus"]) == (1, 0.166)


def test_a_framework_over_its_share_is_told(cluster):
    with tender.Scheduler("first") as first, tender.Scheduler("second", pool="other") as second:
        first.declare(tender.Demand(6))
        tasks = []
        while len(tasks) < 6:
            offer = next_of(first, tender.Offer)
            tasks += offer.accept([tender.Task(["sleep", "1000"])] * offer.tasks)
        second.declare(tender.Demand(1))
        assert [amounts["cpus"] for amounts in next_of(first, tender.OverShare).surplus.values()] == [1]
        assert second.why()
        first.kill(tasks[0])
        assert next_of(second, tender.Offer).tasks == 1


@pytest.mark.parametrize(("error", "state"), [(ValueError, "failed"), (KeyboardInterrupt, "killed")])
def test_listings_tell_how_the_block_was_left(client, error, state):
    with pytest.raises(error), tender.Scheduler("left") as scheduler:
        raise error
    assert client.inspect(scheduler.id)["state"] == state


def test_a_command_must_be_a_list():
    with pytest.raises(TypeError, match=r"command must be a list, as in \['echo hello'\]"):
        tender.Task("echo hello")
