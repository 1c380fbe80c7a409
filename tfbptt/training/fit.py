"""The job that makes one run, from its settings to its folder. It imports torch only to train."""

from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar

from tfbptt.core.errors import UserError
from tfbptt.core.fingerprints import Fingerprints, running
from tfbptt.core.migrations import migrated_last
from tfbptt.core.records import LAST, Record
from tfbptt.core.schemas import Description
from tfbptt.core.stored import refuse_other_code
from tfbptt.data.dataset import Dataset
from tfbptt.data.source import Source
from tfbptt.execution.ranks import Rank, process_group, rank_of
from tfbptt.execution.trials import Needs, OnStep, Trial, owning, silent
from tfbptt.training.settings import Settings, code_of, describe

if TYPE_CHECKING:
    from tfbptt.training.run import Run


@dataclass
class Fit(Trial):
    """Trains one network. `dataset` is the source's, where the caller has built it already."""

    source: Source
    settings: Settings
    dataset: Dataset | None = field(default=None, repr=False)
    code: Fingerprints = field(init=False, repr=False)
    keeps_files: ClassVar[bool] = True  # if it keeps none, it does not score the test part either

    def __post_init__(self) -> None:
        self.source.check_shared_by(self.settings.device.processes)
        self.code = code_of(self.source, self.settings)

    def latest(self) -> Record | None:
        record = super().latest()
        refuse_other_code([self.folder], self.code)
        return record

    def __call__(self, on_step: OnStep = silent) -> Record:
        """As any trial's, but under DDP all processes come here, and only the first one writes."""
        rank = rank_of(self.settings.device)
        if not rank.awaited and (record := self.result()):
            return record
        with process_group(rank, self), owning(self.folder) if rank.leads else nullcontext():
            return rank.broadcast(rank.leads and self.result()) or self.work(on_step)

    def work(self, on_step: OnStep) -> Record:
        """Train or resume, score the best weights on the test part, and write the record."""
        with running(self.code, type(self.source)):
            # Bad data is refused before torch loads.
            return dict(self.trained_on(self._dataset(), on_step).record)

    def trained_on(self, dataset: Dataset, on_step: OnStep) -> "Run":
        settings, rank = self.settings, rank_of(self.settings.device)
        from tfbptt.training.build import build_module, check_memory, check_on, windows_for

        device = rank.take_device(settings.threads)
        windows = windows_for(self.source, settings, dataset)
        check_memory(check_on(device, settings, windows), device, settings, windows)
        saved = self._saved_attempt(rank)
        from tfbptt.data.module import SequenceData
        from tfbptt.training.run import Run
        from tfbptt.training.trainer import build_trainer, quietly

        data = SequenceData(self.source, settings.seed, dataset, **settings.window_options)
        module = build_module(settings, data).to(device)
        run = Run(self.folder, self.description, settings, module, data, saved, self.keeps_files)
        with quietly():
            trainer = build_trainer(run, lambda step: on_step(step * settings.passes))
        with run.recorded(), quietly():
            if run.steps_remain:
                trainer.fit(module, data, ckpt_path=self.folder / LAST if saved else None)
            if self.keeps_files:
                run.score_best()
        return run

    def _dataset(self) -> Dataset:
        if self.dataset is not None:
            return self.dataset
        dataset = self.source.read()
        if describe(self.source, self.settings, dataset)["identity"] != self.identity:
            raise UserError("The data has changed since this run was planned. Submit it again.")
        return dataset

    def _saved_attempt(self, rank: Rank) -> Record | None:
        """The checkpoint of an unfinished run. It is sent to nodes that may not see the folder."""
        from tfbptt.core.checkpoints import load_checkpoint

        last = self.folder / LAST
        saved = load_checkpoint(last) if rank.leads and last.exists() else None
        if saved and saved.get("identity") != self.identity:
            raise UserError(
                f"{last} belongs to a run with other settings or data. Remove it, or choose "
                "another folder."
            )
        identity, saved = rank.broadcast([self.identity, saved])
        if identity != self.identity:
            raise UserError(
                "This node's settings or data differ from node 0's. Give every node the same "
                "command and files."
            )
        return saved and migrated_last(
            saved, self.settings.trainer.get("accumulate_grad_batches", 1)
        )

    @cached_property
    def description(self) -> Description:
        found = describe(self.source, self.settings, self.dataset)
        return {**found, "code": self.code} if self.code else found

    @property
    def identity(self) -> str:
        return self.description["identity"]

    @property
    def steps(self) -> int:
        return self.settings.all_steps * self.settings.passes

    @property
    def needs(self) -> Needs:
        return self.settings.needs

    def about(self) -> Record:
        settings = self.settings
        return {"model": settings.model["name"], "seed": settings.seed, **self.description}
