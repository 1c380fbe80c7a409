"""The `last.ckpt` of earlier releases, as the checkpoint of Lightning's that it is today."""

from tfbptt.core.records import Record


def migrated_last(saved: Record, batches_in_update: int) -> Record:
    """A fit is one long epoch, so its step is all that the Trainer's loops need to know."""
    if "loops" in saved:
        return saved
    steps = saved["fit"]["step"]

    def counted(count: int, *stages: str) -> Record:
        counts = dict.fromkeys(("ready", "completed", *stages), count)
        return {"total": counts, "current": counts}

    batches = counted(steps * batches_in_update, "started", "processed")
    updates = {"step": counted(steps), "zero_grad": counted(steps, "started")}
    loop = {
        "epoch_loop.state_dict": {"_batches_that_stepped": steps},
        "epoch_loop.batch_progress": batches | {"is_last_batch": False},
        "epoch_loop.automatic_optimization.optim_progress": {"optimizer": updates},
        "epoch_loop.manual_optimization.optim_step_progress": counted(steps),
    }
    return saved | {
        "pytorch-lightning_version": "2.6.0",
        "epoch": 0,
        "global_step": steps,
        "loops": {"fit_loop": loop},
        "optimizer_states": [saved["optimizer"]],
        "lr_schedulers": [{"lr_lambdas": [], "_step_count": steps + 1}],
    }
