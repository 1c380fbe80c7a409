"""`tfbptt claims`."""

import shlex
from dataclasses import dataclass, fields
from pathlib import Path

from hydra.core.hydra_config import HydraConfig

from tfbptt.claims.base import SINCE, Claim, source_of
from tfbptt.claims.plan import Setup
from tfbptt.claims.run import run_claims
from tfbptt.cli.app import Command
from tfbptt.cli.display import Prose, Summary, TextTable, say, show
from tfbptt.cli.launch import run_as_configured
from tfbptt.cli.schema import typed
from tfbptt.core.classes import locate
from tfbptt.core.errors import UserError, check_choice
from tfbptt.core.records import CLAIMS, Record
from tfbptt.execution.trials import Runner


@dataclass
class _Choice:
    since: bool = False


def main(arguments: list[str]) -> int:
    return Command("claims", claims).main(arguments)


def claims(keys: Record, folder: Path) -> int:
    """Exits 0 whatever the verdicts."""
    hydra = HydraConfig.get()
    own = [each.path for each in hydra.runtime.config_sources if each.provider == "command-line"]
    flags = [word for path in own for word in ("--config-dir", path)]
    show(summary(check(keys, flags, list(hydra.overrides.task), folder, run_as_configured)))
    say(f"Record: {folder / CLAIMS}")
    say(f"Report: {folder / 'report.html'}")
    return 0


def check(
    keys: Record, flags: list[str], overrides: list[str], folder: Path, runner: Runner
) -> Record:
    """Writes the record and its page, which has for each claim the command that repeats it."""
    from tfbptt.report.claims import write_claims_page

    # Every group of keys that names a class is a claim, so a user's own needs no registering.
    configs = {
        key: each for key, each in keys.items() if isinstance(each, dict) and "_target_" in each
    }
    later = [key for key, each in configs.items() if source_of(each["_target_"]) == SINCE]
    choice = typed(_Choice, {"since": keys.pop("since")})
    names = _chosen(keys.pop("only"), list(configs), later, choice.since)
    setup = typed(Setup, {key: each for key, each in keys.items() if key not in configs})
    chosen = {name: _claim(name, configs[name]) for name in names}
    commands = {name: _command(name, flags, overrides) for name in names}
    record = run_claims(chosen, setup, folder, runner, commands)
    write_claims_page(folder)
    return record


def _chosen(only: object, known: list[str], later: list[str], since: bool) -> list[str]:
    usual = [name for name in known if name not in later]
    wanted = usual if only is None else only if isinstance(only, list) else [only]
    if not wanted:
        raise UserError(f"only=[] picks no claim. Choose among: {', '.join(known)}.")
    for name in wanted:
        check_choice("only", name, known)
    return [name for name in known if name in wanted or (since and name in later)]


def _claim(name: str, config: Record) -> Claim:
    kind = locate(f"{name}._target_", config["_target_"], Claim)  # type: ignore[type-abstract]
    return typed(kind, {key: each for key, each in config.items() if key != "_target_"}, f"{name}.")


def _command(name: str, flags: list[str], overrides: list[str]) -> str:
    """With those of the user's overrides that bear on this claim."""
    bearing = {name, *(each.name for each in fields(Setup))}
    words = ["tfbptt", "claims", *flags, f"only=[{name}]"]
    for override in overrides:
        key = override.partition("=")[0].lstrip("+~").rpartition("@")[2]
        if key.partition(".")[0] in bearing:
            words.append(override)
    return shlex.join(words)


def summary(record: Record) -> Summary:
    from tfbptt.report.claims import tally

    entries = record["claims"]
    rows = [[each["id"], each["verdict"], each["account"]["figure"]] for each in entries]
    reasons = [Prose(f"{each['id']}: {each['reason']}.") for each in entries if each["reason"]]
    table = TextTable(["claim", "verdict", "deciding figure"], rows, text_columns=3)
    return ["", table, *[""] * bool(reasons), *reasons, f"\n{tally(record)}."]
