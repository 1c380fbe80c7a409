"""Trials as submitit's jobs on this machine."""

from collections.abc import Iterator, Sequence

from tfbptt.core.errors import UserError
from tfbptt.core.machine import cores, visible_cards
from tfbptt.core.records import Record
from tfbptt.execution.launchers import Launcher, by_needs
from tfbptt.execution.launchers.queues import Queue, Sent, outcome
from tfbptt.execution.signals import noting_signals, received
from tfbptt.execution.trials import Needs, OnStep, Trial


class Local(Queue):
    """submitit starts all its local jobs at once, so they go in waves that fill the machine."""

    cluster = "local"

    def check(self, trials: Sequence[Trial]) -> None:
        Launcher.check(self, trials)
        super().check(trials)
        for needs in by_needs(trials):
            self._cards(needs)

    def _cards(self, needs: Needs) -> list[str]:
        """The GPUs of each job of a wave. submitit would give all jobs the same ones, or none."""
        cards = visible_cards(needs.device)
        if not (cards or self._has_gpus or needs.device == "gpu"):
            return []
        size = self._resources(needs)["gpus_per_node"] or needs.processes
        if size > len(cards):
            raise UserError(
                f"Each job needs {size} of this machine's GPUs, and {len(cards)} are visible. "
                "Lower device.count or hydra.launcher.gpus_per_node, or use device=cpu."
            )
        return [",".join(cards[at : at + size]) for at in range(0, len(cards) - size + 1, size)]

    def run(self, trials: Sequence[Trial], on_step: OnStep) -> Iterator[tuple[Trial, Record]]:
        for needs, alike in by_needs(trials).items():
            room, cards = max(cores() // (needs.threads * needs.processes), 1), self._cards(needs)
            size = min(room, len(cards) or room)
            for start in range(0, len(alike), size):
                yield from _wait(self._submit(alike[start : start + size], cards))


def _wait(wave: list[Sent]) -> Iterator[tuple[Trial, Record]]:
    def stop() -> None:
        for each in wave:
            each.job._process.terminate()  # its controller passes that on; `cancel` would kill

    with noting_signals(react=stop):
        for each in wave:
            each.job.wait()
            if not received:
                yield each.trial, outcome(each)
