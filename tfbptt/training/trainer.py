"""A quiet Lightning Trainer that only trains: validation, logging and saving are the callback's."""

import logging
import warnings

import pytorch_lightning as pl
import torch
from pytorch_lightning.plugins.environments import LightningEnvironment

from tfbptt.data.module import TrainingBatches
from tfbptt.training.supervisor import Supervisor


def train(supervisor: Supervisor, device: torch.device) -> None:
    """Run the steps that remain."""
    done = supervisor.fit.step
    remaining = supervisor.settings.steps - done
    if not remaining:
        return
    for name in ("pytorch_lightning", "lightning_fabric"):
        logging.getLogger(name).setLevel(logging.ERROR)
    with warnings.catch_warnings():
        # Lightning's hints are about choices that are made here on purpose.
        warnings.filterwarnings("ignore", module="pytorch_lightning|lightning_fabric")
        trainer = pl.Trainer(
            accelerator=device.type,
            devices=1,
            max_steps=remaining,
            callbacks=[supervisor],
            plugins=[LightningEnvironment()],
            limit_val_batches=0,
            logger=False,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
        )
        supervisor.data.trainer = trainer
        trainer.fit(supervisor.module, TrainingBatches(supervisor.data, remaining, done))
