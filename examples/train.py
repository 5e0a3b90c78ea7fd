"""Fits a small model with PyTorch, alone or as a gang, and goes on from its checkpoint if there is one.

    tender run --here --gang --count 2 --mem 1GiB -- torchrun train.py model.pt
"""

import argparse
import os
import time
from pathlib import Path

import torch
import torch.distributed as dist

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("checkpoint", type=Path, help="a file that every member can see")
parser.add_argument("--steps", type=int, default=100)
parser.add_argument("--pause", type=float, default=0, help="seconds to add to each step, as if the model were large")
args = parser.parse_args()

torch.manual_seed(0)
inputs = torch.randn(240, 4, dtype=torch.float64)
targets = inputs.sum(dim=1, keepdim=True).sin()
model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Tanh(), torch.nn.Linear(8, 1)).double()
first_step = 0
if args.checkpoint.exists():
    first_step, weights = torch.load(args.checkpoint)
    model.load_state_dict(weights)

rank, size, trained = 0, 1, model
if "WORLD_SIZE" in os.environ:
    dist.init_process_group("gloo")
    rank, size, trained = dist.get_rank(), dist.get_world_size(), torch.nn.parallel.DistributedDataParallel(model)
if rank == 0:
    print(f"{size} processes begin at step {first_step}", flush=True)

optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for step in range(first_step, args.steps):
    optimizer.zero_grad()
    torch.nn.functional.mse_loss(trained(inputs[rank::size]), targets[rank::size]).backward()
    optimizer.step()
    time.sleep(args.pause)
    if rank == 0:
        # A preemption may come at any moment, so the checkpoint is replaced in one step.
        torch.save((step + 1, model.state_dict()), args.checkpoint.with_suffix(".new"))
        args.checkpoint.with_suffix(".new").replace(args.checkpoint)
if rank == 0:
    print(*(weight for layer in model.parameters() for weight in layer.flatten().tolist()))
