"""A comparison's folder. A rerun may change the plan, but not the data or a run's keys."""

from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import TypeVar

from tfbptt.comparison.plan import Plan
from tfbptt.core.records import RESULT, SETUP, Record, write_record
from tfbptt.core.schemas import Description, Setup
from tfbptt.core.stored import OtherRun, read_run, read_setup
from tfbptt.execution.trials import Trial
from tfbptt.training.subjects import subjects_set_by

Placed = TypeVar("Placed", bound=Trial)


class Folder:
    """`asked` describes the data, and the keys that a comparison shares with `train`."""

    def __init__(self, path: Path, asked: Description) -> None:
        self.path, self.asked = path, asked
        used = any(path.glob(f"*/{RESULT}")) or any(path.glob(f"*/*/{RESULT}"))
        self.stored = read_setup(path) if used else None
        self._own = self.stored is None or self.stored["identity"] == asked["identity"]

    def claim(self, plan: Plan, trials: Iterable[Trial]) -> None:
        """Notes what the comparison is begun with, or refuses the folder if it is another's."""
        config, stored = self.asked["config"] | asdict(plan), self.stored
        if stored is None or self._own:
            write_record(self.path / SETUP, {**self.asked, "config": config})
            return
        if error := self._refusal(stored, config, trials):
            # A key that the user sets is not tuned, unless `tune` says to go on as stored.
            if subjects_set_by(error.stored) & {*stored["config"].get("tune", ())}:
                error.stored["tune"] = stored["config"]["tune"]
            raise error

    def _refusal(self, stored: Setup, config: Record, trials: Iterable[Trial]) -> OtherRun | None:
        """Why the folder is another's. None if it noted no identity, and all its runs agree."""
        if data := stored["data"]:
            same_files = data["files"] == self.asked["data"]["files"]
            error = OtherRun(self.path, stored["config"], config, same_files)
            differing = {*error.stored, *error.absent} - {"arms", "seeds", "tune"}
            if differing or data["checksum"] != self.asked["data"]["checksum"]:
                return error
        # If the folder noted no config, its runs show which keys differ. A hybrid has all the keys.
        for trial in sorted(trials, key=lambda each: each.about().get("model") != "hybrid"):
            try:
                trial.latest()
            except OtherRun as refusal:
                if trial.about().get("model") != "hybrid":
                    refusal.stored.pop("model.width", None)  # it was matched, and not configured
                if refusal.stored and not data:
                    refusal.stored |= stored["config"]
                return refusal
        return OtherRun(self.path, {}, {}) if stored["identity"] else None

    def placed(self, trial: Placed) -> Placed:
        """Gives the job its subfolder, with a suffix if an earlier plan's run lies there."""
        trial.folder = self.path / trial.folder
        taken = self._own and (trial.folder / RESULT).exists()
        if taken and read_run(trial.folder / RESULT).get("identity") != trial.identity:
            trial.folder = trial.folder.with_name(f"{trial.folder.name}-{trial.identity[:6]}")
        return trial

    def name_of(self, trial: Trial) -> str:
        return trial.folder.relative_to(self.path).as_posix()
