"""Usage: own_networks.py [cpu|gpu]. A user's network in tfbptt, against a loop by hand in torch.

For the three example networks, at a small and a large size, forced and in closed loop, and
for the stepper at three unroll lengths too, it gives the ratios of a whole step's time and
of the bytes that are saved for the backward pass.
"""

import copy
import sys
from functools import partial
from pathlib import Path

import torch
from torch import Tensor, nn

from tfbptt import Hybrid, OutputRecurrent
from tfbptt.core.batch import Batch
from tfbptt.core.machine import hardware, pick_device
from tfbptt.measure.memory import saved_bytes
from tfbptt.measure.step import random_batch, training_step
from tfbptt.measure.timing import time_in_turns

sys.path.append(str(Path(__file__).parents[1] / "examples"))
from networks import LSTM, Stepper, Transformer

# The network, and a batch's rows, steps and columns.
CASES = {
    "stepper, small": (partial(Stepper), 4, 16, 64),
    "stepper, large": (partial(Stepper, channels=48), 16, 16, 256),
    "LSTM, small": (partial(LSTM), 16, 64, 2),
    "LSTM, large": (partial(LSTM, width=256), 32, 128, 16),
    "transformer, small": (partial(Transformer), 8, 32, 2),
    "transformer, large": (partial(Transformer, width=128), 16, 64, 16),
}


def loss_by_hand(net: nn.Module, batch: Batch, closed: bool) -> Tensor:
    """For a network with a state."""
    x, y, _ = batch
    last, state, outputs = torch.zeros_like(y[:, :1]), None, []
    if closed:
        for step in x.split(1, 1):
            last, state = net(torch.cat([step, last], 2), state)
            outputs.append(last)
        o = torch.cat(outputs, 1)
    else:
        o, _ = net(torch.cat([x, torch.cat([last, y[:, :-1]], 1)], 2), None)
    return (o - y).square().sum(-1).mean() / 2


def unrolled_by_hand(net: nn.Module, batch: Batch, unroll: int) -> Tensor:
    """The stepper on pieces of that length, side by side. It reads an input and the last frame."""
    before = torch.cat([torch.zeros_like(batch.y[:, :1]), batch.y[:, :-1]], 1)
    x, y, before = (each.view(-1, unroll, each.shape[2]) for each in (*batch[:2], before))
    last, outputs = before[:, 0], []
    for step in x.unbind(1):
        last = net(torch.stack([step, last], 1))[:, 0]
        outputs.append(last)
    return (torch.stack(outputs, 1) - y).square().sum(-1).mean() / 2


def ratios(name: str, unroll: int | None, device: torch.device) -> str:
    network, rows, steps, columns = CASES[name]
    kind, grid = (OutputRecurrent, [columns]) if network.func is Stepper else (Hybrid, [])
    keys = {"inputs": columns, "outputs": columns, "grid": grid, "network": network}
    module = kind(**keys, forcing={"name": "never", "unroll": unroll}).to(device)
    by_hand_loss = (
        partial(unrolled_by_hand, unroll=unroll)
        if network.func is Stepper
        else partial(loss_by_hand, closed=unroll is None)
    )
    net = copy.deepcopy(module.network.module).to(device)
    for each in net.modules():  # a copy's weights no longer lie in the one block that cuDNN wants
        if isinstance(each, nn.RNNBase):
            each.flatten_parameters()
    batch = random_batch(rows, steps, columns, columns).to(device)
    torch.testing.assert_close(module.loss(batch), by_hand_loss(net, batch))
    optimizer = torch.optim.Adam(net.parameters(), 1e-9, fused=True)

    def by_hand() -> None:
        optimizer.zero_grad()
        by_hand_loss(net, batch).backward()
        nn.utils.clip_grad_norm_(net.parameters(), 1.0)
        optimizer.step()

    calls = {"tfbptt": training_step(module, batch), "hand": by_hand}
    times = time_in_turns(calls, device, rounds=9)
    ours, theirs = times.median("tfbptt"), times.median("hand")
    held = saved_bytes(lambda: module.differentiate(batch), [*batch, *module.parameters()])
    memory = held / saved_bytes(by_hand, [*batch, *net.parameters()])
    figures = f"{ours:8.2f} ms {theirs:8.2f} ms {ours / theirs:6.2f}× {memory:6.2f}×"
    return figures + f"  ({times.disturbed})" * bool(times.disturbed)


def main() -> None:
    torch.set_num_threads(1)
    device = pick_device(sys.argv[1] if sys.argv[1:] else "auto")
    print(hardware(device)["device_name"])
    print(f"{'':28}{'tfbptt':>11}{'by hand':>12}{'time':>8}{'memory':>8}")
    for name in CASES:
        for unroll in (1, 4, 16) if name.startswith("stepper") else (1, None):
            label = f"{name}, {f'K = {unroll}' if unroll else 'closed'}"
            print(f"{label:28}{ratios(name, unroll, device)}", flush=True)


if __name__ == "__main__":
    main()
