"""A quiet Lightning Trainer that only trains: validation, logging and saving are the callback's."""

import logging
import warnings
from contextlib import nullcontext

import pytorch_lightning as pl
from pytorch_lightning.plugins.environments import LightningEnvironment

from tfbptt.data.module import TrainingBatches
from tfbptt.training.supervisor import Supervisor


def train(supervisor: Supervisor) -> None:
    """Run the steps that remain."""
    done, team = supervisor.fit.step, supervisor.team
    remaining = supervisor.settings.all_steps - done
    if not remaining:
        return
    for name in ("pytorch_lightning", "lightning_fabric"):
        logging.getLogger(name).setLevel(logging.ERROR)
    with warnings.catch_warnings():
        # Lightning's hints are about choices that are made here on purpose.
        warnings.filterwarnings("ignore", module="pytorch_lightning|lightning_fabric")
        trainer = pl.Trainer(
            accelerator=team.device.type,
            strategy="ddp" if team.size > 1 else "auto",
            devices=team.wanted.count,
            num_nodes=team.wanted.nodes,
            precision="bf16-mixed" if team.wanted.mixed else "32-true",
            max_steps=remaining,
            callbacks=[supervisor],
            plugins=[LightningEnvironment()],
            use_distributed_sampler=False,
            limit_val_batches=0,
            logger=False,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
        )
        # Lightning's SIGTERM handler exits with 0 and saves nothing. Under DDP it also starts a
        # broadcast from inside the handler, which the other processes do not expect.
        trainer._signal_connector.register_signal_handlers = lambda: None  # type: ignore[method-assign]
        # With no profiler, Lightning still wraps each of a step's two dozen hooks in a generator.
        trainer.profiler.profile = nullcontext  # type: ignore[attr-defined]
        supervisor.data.trainer = trainer
        batches = TrainingBatches(supervisor.data, remaining, done, supervisor.settings.steps)
        trainer.fit(supervisor.module, batches)
