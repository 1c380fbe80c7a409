"""A comparison's folder. A rerun may change the plan, but not the data or a fit's keys."""

from pathlib import Path
from typing import TypeVar

from tfbptt.core.errors import UserError
from tfbptt.core.records import RESULT, read_record, write_record
from tfbptt.execution.trials import Trial

_OWNER = ".comparison.json"

Placed = TypeVar("Placed", bound=Trial)


class Folder:
    """`identity` is that of the data and of the keys that a comparison shares with a fit."""

    def __init__(self, path: Path, identity: str) -> None:
        self.path, self.identity = path, identity
        owner = read_record(path / _OWNER) if (path / _OWNER).exists() else {}
        self._own = owner.get("identity") == identity
        self._used = any(path.glob(f"*/{RESULT}")) or any(path.glob(f"*/*/{RESULT}"))
        # Without an owner's record, each run still refuses a subfolder with another identity.
        if owner and self._used and not self._own:
            raise UserError(
                f"{path} holds a comparison with other settings or data. Choose another folder "
                "with hydra.run.dir=DIR, or remove this one."
            )

    def claim(self) -> None:
        if not self._used:
            write_record(self.path / _OWNER, {"identity": self.identity})

    def placed(self, trial: Placed) -> Placed:
        """In the subfolder that it names, or beside it if an earlier plan's trial lies there."""
        trial.folder = self.path / trial.folder
        taken = self._own and (trial.folder / RESULT).exists()
        if taken and read_record(trial.folder / RESULT).get("identity") != trial.identity:
            trial.folder = trial.folder.with_name(f"{trial.folder.name}-{trial.identity[:6]}")
        return trial

    def name_of(self, trial: Trial) -> str:
        return trial.folder.relative_to(self.path).as_posix()
