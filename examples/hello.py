"""A whole framework: it runs ten commands, tries again those that are lost, and prints what they say.

Start `tender dev`, and then `python examples/hello.py`.
"""

import tender

TASKS = 10

with tender.Scheduler("hello") as scheduler:
    demand = scheduler.declare(tender.Demand(TASKS, cpus=0.5, mem=32))
    finished = 0
    for event in scheduler:
        match event:
            case tender.Offer():
                event.accept([tender.Task(["echo", f"hello from {event.agent_name}"])] * event.tasks)
            case tender.Status(state="finished"):
                print(f"{event.task}: {scheduler.output(event).decode()}", end="")
                finished += 1
            case tender.Status(state="never-started" | "lost" | "preempted"):
                scheduler.want_more(demand)
            case tender.Status(ended=True):
                raise SystemExit(f"{event.task} {event.state}: {event.reason}")
        if finished == TASKS:
            break
