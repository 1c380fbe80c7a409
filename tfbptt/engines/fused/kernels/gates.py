"""What each cell does after its products, and the derivative of that, for `rows` records.

H is the padded width. The step before lies `rows` records further back.
"""

from tfbptt.engines.fused.kernels.functions import flush, sigmoid, tanh
from tfbptt.engines.fused.kernels.linking import kernel
from tfbptt.engines.fused.kernels.simd import lanes, load, store
from tfbptt.engines.fused.layout import Level, Plan, Pointer


@kernel
def tanh_forward(plan: Plan, level: Level, records: Pointer, rows: int) -> None:
    for row in range(rows):
        h = records + (row * plan.pitch + level.h)
        for j in range(0, plan.padded, lanes(h)):
            store(h + j, tanh(load(h + j)))


@kernel
def tanh_backward(
    plan: Plan, level: Level, records: Pointer, grads: Pointer, carry: Pointer, rows: int
) -> None:
    """Without a state, `carry` is one row of zeros."""
    for row in range(rows):
        h, grad = records + (row * plan.pitch + level.h), grads + row * plan.grad_pitch
        carried = carry + row * plan.lead * 2 * plan.padded
        for j in range(0, plan.padded, lanes(h)):
            dh = load(grad + plan.dh + j) + load(carried + j)
            store(grad + level.da + j, flush(dh * (1 - load(h + j) * load(h + j))))


@kernel
def gru_forward(plan: Plan, level: Level, records: Pointer, past: Pointer, rows: int) -> None:
    """`past` [rows, 3H] is W h(t-1) + [0, 0, b_n]."""
    H = plan.padded
    for row in range(rows):
        record, p = records + row * plan.pitch, past + row * 3 * H
        a, h, h_before = record + level.a, record + level.h, record + (level.h - rows * plan.pitch)
        # Short loops, so that the processor overlaps the long chains of several activations.
        for j in range(0, 2 * H, lanes(a)):
            store(a + j, sigmoid(load(a + j) + load(p + j)))
        for j in range(0, H, lanes(a)):
            past_n = load(p + 2 * H + j)
            n = tanh(load(a + 2 * H + j) + load(a + j) * past_n)
            store(a + 2 * H + j, n)
            store(h + H + j, past_n)
            store(h + j, n + load(a + H + j) * (load(h_before + j) - n))


@kernel
def gru_backward(
    plan: Plan, level: Level, records: Pointer, grads: Pointer, carry: Pointer, rows: int
) -> None:
    """Leaves in `carry` the part of ∇h(t-1) that does not pass through W."""
    H = plan.padded
    for row in range(rows):
        record, grad = records + row * plan.pitch, grads + row * plan.grad_pitch
        a, h, h_before = record + level.a, record + level.h, record + (level.h - rows * plan.pitch)
        da, dp, carried = grad + level.da, grad + level.dp, carry + row * 2 * H
        for j in range(0, H, lanes(a)):
            r, z, n = load(a + j), load(a + H + j), load(a + 2 * H + j)
            dh = load(grad + plan.dh + j) + load(carried + j)
            dn = flush(dh * (1 - z) * (1 - n * n))
            dz = flush(dh * (load(h_before + j) - n) * z * (1 - z))
            dr = flush(dn * load(h + H + j) * r * (1 - r))
            store(da + j, dr)
            store(dp + j, dr)
            store(da + H + j, dz)
            store(dp + H + j, dz)
            store(da + 2 * H + j, dn)
            store(dp + 2 * H + j, flush(dn * r))
            store(carried + j, flush(dh * z))


@kernel
def lstm_forward(plan: Plan, level: Level, records: Pointer, rows: int) -> None:
    H = plan.padded
    for row in range(rows):
        record = records + row * plan.pitch
        a, h = record + level.a, record + level.h
        c_before = h + (H - rows * plan.pitch)
        for j in range(0, 2 * H, lanes(a)):
            store(a + j, sigmoid(load(a + j)))
        for j in range(0, H, lanes(a)):
            g = tanh(load(a + 2 * H + j))
            store(a + 2 * H + j, g)
            store(a + 3 * H + j, sigmoid(load(a + 3 * H + j)))
            store(h + H + j, load(a + H + j) * load(c_before + j) + load(a + j) * g)
        for j in range(0, H, lanes(a)):
            store(h + j, load(a + 3 * H + j) * tanh(load(h + H + j)))


@kernel
def lstm_backward(
    plan: Plan, level: Level, records: Pointer, grads: Pointer, carry: Pointer, rows: int
) -> None:
    """Takes the second half of each row of `carry` from ∇c(t) to ∇c(t-1)."""
    H = plan.padded
    for row in range(rows):
        record, grad = records + row * plan.pitch, grads + row * plan.grad_pitch
        a, c = record + level.a, record + level.h + H
        c_before = c + -rows * plan.pitch
        da, carried = grad + level.da, carry + row * 2 * H
        for j in range(0, H, lanes(a)):
            o, squashed = load(a + 3 * H + j), tanh(load(c + j))
            dh = load(grad + plan.dh + j) + load(carried + j)
            store(da + 3 * H + j, flush(dh * squashed * o * (1 - o)))
            store(carried + H + j, load(carried + H + j) + dh * o * (1 - squashed * squashed))
        for j in range(0, H, lanes(a)):
            i, f, g = load(a + j), load(a + H + j), load(a + 2 * H + j)
            dc = load(carried + H + j)
            store(da + j, flush(dc * g * i * (1 - i)))
            store(da + H + j, flush(dc * load(c_before + j) * f * (1 - f)))
            store(da + 2 * H + j, flush(dc * i * (1 - g * g)))
            store(carried + H + j, flush(dc * f))


@kernel
def mingru_forward(plan: Plan, level: Level, records: Pointer, rows: int, steps: int) -> None:
    """No product lies between two steps, so one call takes `steps` of them."""
    H = plan.padded
    for index in range(steps * rows):
        record = records + index * plan.pitch
        a, h, h_before = record + level.a, record + level.h, record + (level.h - rows * plan.pitch)
        for j in range(0, H, lanes(a)):
            z = sigmoid(load(a + j))
            store(a + j, z)
            store(h + j, (1 - z) * load(h_before + j) + z * load(a + H + j))


@kernel
def mingru_backward(
    plan: Plan, level: Level, records: Pointer, grads: Pointer, work: Pointer, rows: int, steps: int
) -> None:
    H, carry = plan.padded, work + level.carry
    for t in range(steps - 1, -1, -1):
        for row in range(rows):
            record = records + (t * rows + row) * plan.pitch
            grad = grads + (t * rows + row) * plan.grad_pitch
            a, h, da = record + level.a, record + level.h, grad + level.da
            carried = carry + row * 2 * H
            for j in range(0, H, lanes(a)):
                z, dh = load(a + j), load(grad + plan.dh + j) + load(carried + j)
                dc = flush(dh * z)
                # c(t) - h(t) is (1 - z) (c(t) - h(t-1)), and needs no earlier step.
                store(da + j, flush(dc * (load(a + H + j) - load(h + j))))
                store(da + H + j, dc)
                store(carried + j, flush(dh * (1 - z)))
