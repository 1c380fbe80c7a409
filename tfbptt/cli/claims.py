"""`tfbptt claims`."""

import shlex
import textwrap
from dataclasses import fields
from pathlib import Path

from hydra.core.hydra_config import HydraConfig

from tfbptt.claims.base import Claim
from tfbptt.claims.plan import Setup
from tfbptt.claims.run import run_claims
from tfbptt.cli.app import run_command
from tfbptt.cli.display import console, print_table, say
from tfbptt.cli.launch import run_as_configured
from tfbptt.cli.schema import typed
from tfbptt.core.classes import locate
from tfbptt.core.errors import UserError, check_choice
from tfbptt.core.records import CLAIMS, Record


def main(arguments: list[str]) -> int:
    return run_command("claims", claims, arguments)


def claims(keys: Record, folder: Path) -> int:
    """Exits 0 whatever the verdicts."""
    from tfbptt.report.claims import tally, write_claims_page

    # Every group of keys that names a class is a claim, so a user's own needs no registering.
    configs = {
        key: each for key, each in keys.items() if isinstance(each, dict) and "_target_" in each
    }
    names = _chosen(keys.pop("only"), list(configs))
    setup = typed(Setup, {key: each for key, each in keys.items() if key not in configs})
    chosen = {name: _claim(name, configs[name]) for name in names}
    commands = {name: _command(name) for name in names}
    record = run_claims(chosen, setup, folder, run_as_configured, commands)
    show(record)
    say(f"\n{tally(record)}.")
    say(f"Record: {folder / CLAIMS}")
    say(f"Report: {write_claims_page(folder)}")
    return 0


def _chosen(only: object, known: list[str]) -> list[str]:
    if only is None:
        return known
    wanted = only if isinstance(only, list) else [only]
    if not wanted:
        raise UserError(f"only=[] picks no claim. Choose among: {', '.join(known)}.")
    for name in wanted:
        check_choice("only", name, known)
    return [name for name in known if name in wanted]


def _claim(name: str, config: Record) -> Claim:
    kind = locate(f"{name}._target_", config["_target_"], Claim)  # type: ignore[type-abstract]
    return typed(kind, {key: each for key, each in config.items() if key != "_target_"}, f"{name}.")


def _command(name: str) -> str:
    """The user's overrides that bear on this claim."""
    hydra, bearing = HydraConfig.get(), {name, *(each.name for each in fields(Setup))}
    words = ["tfbptt", "claims"]
    for source in hydra.runtime.config_sources:
        if source.provider == "command-line":
            words += ["--config-dir", source.path]
    words.append(f"only=[{name}]")
    for override in hydra.overrides.task:
        key = override.partition("=")[0].lstrip("+~").rpartition("@")[2]
        if key.partition(".")[0] in bearing:
            words.append(override)
    return shlex.join(words)


def show(record: Record) -> None:
    say("")
    entries = record["claims"]
    rows = [[each["id"], each["verdict"], each["account"]["figure"]] for each in entries]
    print_table(["claim", "verdict", "deciding figure"], rows, text_columns=3)
    if reasons := [f"{each['id']}: {each['reason']}." for each in entries if each["reason"]]:
        say("")
        for reason in reasons:
            say(textwrap.fill(reason, min(console().width, 100), subsequent_indent="  "))
