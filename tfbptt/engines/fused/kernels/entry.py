"""The kernels' one C function. Every thread runs it, and takes shards until none is left."""

from tfbptt.engines.fused.kernels.backward import backward_tile, pack_backward, write_gradients
from tfbptt.engines.fused.kernels.forward import forward_tile, pack_forward
from tfbptt.engines.fused.kernels.loss import loss_tile
from tfbptt.engines.fused.kernels.pieces import pieces_tile
from tfbptt.engines.fused.kernels.structs import claim, finish
from tfbptt.engines.fused.layout import Call, Tile


def run(call: Call) -> None:
    """The shards' forward workspaces follow all their backward ones, if there are any."""
    plan, spec = call.plan, call.plan.spec
    forward_start = call.backwards * plan.shards * plan.backward_size
    shard = claim(call)
    while shard < plan.shards:
        back = call.workspace + shard * plan.backward_size
        forth = call.workspace + (forward_start + shard * plan.forward_size)
        if call.forwards:
            pack_forward(call, forth)
        if call.backwards:
            pack_backward(call, back)
        start, stop = spec.batch * shard // plan.shards, spec.batch * (shard + 1) // plan.shards
        for first in range(start, stop, plan.tile):
            tile = Tile(first, min(plan.tile, stop - first), first * spec.steps, spec.steps)
            if spec.head.unroll:
                pieces_tile(call, forth, back, tile)
            elif spec.head.loss:
                loss_tile(call, forth, back, tile)
            elif call.forwards:
                forward_tile(call, forth, tile)
            else:
                backward_tile(call, back, tile)
        if call.backwards and finish(call) == plan.shards - 1:
            write_gradients(call)
            if spec.head.loss:
                call.loss[0] = call.workspace[plan.sums + plan.loss]
        shard = claim(call)
