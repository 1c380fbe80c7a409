"""What a claim is. Its dataclass fields are its keys and ranges; conf/claim/ has the values."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, ClassVar

from tfbptt.claims.account import Account
from tfbptt.claims.setup import Setup
from tfbptt.claims.verdicts import Check, Judgement, decide
from tfbptt.core.fields import Options
from tfbptt.core.records import Record
from tfbptt.execution.trials import Trial

Trials = dict[str, Trial | list[Trial]]
BOOK, SINCE = "book", "since"  # the packages of the built-in claims


def source_of(path: object) -> str | None:
    """BOOK or SINCE for a built-in claim's class, by its dotted path; None for a user's own."""
    return next((e for e in (BOOK, SINCE) if str(path).startswith(f"{__package__}.{e}.")), None)


@dataclass(kw_only=True)
class Claim(Options, ABC):
    title: ClassVar[str]
    says: ClassVar[str]
    cites: ClassVar[str] = ""  # the section or paper that makes the claim

    def __init_subclass__(cls) -> None:
        if source_of(cls.__module__):  # a built-in claim's id is the name of its module
            cls.key_prefix = f"{cls.__module__.rpartition('.')[2]}."

    @abstractmethod
    def trials(self, setup: Setup) -> Trials:
        """By name: a measurement, or a run for each seed."""

    def cases(self, records: Record) -> tuple[Record, Record]:
        """From the trials' records, by name: the evidence, and the control in the same shape."""
        [record] = records.values()
        return record["evidence"], record["control"]

    @staticmethod
    @abstractmethod
    def checks(case: Record) -> Sequence[Check]:
        """Compares one case with the margins. It is not told if that is evidence or control."""

    @abstractmethod
    def account(self, setup: Setup, evidence: Record, control: Record) -> Account:
        """The words and the figure for the report."""

    @classmethod
    def judge(cls, case: Record) -> Judgement:
        return decide(cls.checks(case))


class Measured(Claim):
    """A claim whose only trial is one measurement."""

    def trials(self, setup: Setup) -> Trials:
        return {"measured": setup.measurement(self.measure)}

    @abstractmethod
    def measure(self, setup: Setup) -> Record:
        """The `evidence` and the `control`."""


def by_rule(setup: Setup, tasks: Record, rules: Iterable[str], **options: Any) -> Trials:
    """Under "TASK RULE", the output-recurrent net's runs on each task by each forcing rule."""
    fits: Trials = {}
    for (key, task), rule in product(tasks.items(), rules):
        forcing = {"name": rule, "alpha": "auto"} if rule == "blend" else {"name": rule}
        fits[f"{key} {rule}"] = setup.fits(task, "output_recurrent", forcing=forcing, **options)
    return fits


def scores(fits: Sequence[Record], kind: str) -> list[float | None]:
    """Each seed's `forced` or `free` score on the test part; None for a run that diverged."""
    return [each["accuracy"][kind] if each["status"] == "finished" else None for each in fits]
