"""`tfbptt claims`: the book's claims, tested on this machine."""

import shlex
from dataclasses import dataclass, fields

from tfbptt.claims.base import SINCE, Claim, source_of
from tfbptt.claims.run import run_claims
from tfbptt.claims.setup import Setup
from tfbptt.commands.config import typed
from tfbptt.commands.overrides import key_of
from tfbptt.commands.request import Reply, Request
from tfbptt.core.classes import locate
from tfbptt.core.errors import UserError, check_choice
from tfbptt.core.records import CLAIMS, Record
from tfbptt.execution.launchers import InProcess


@dataclass
class _OwnKeys:
    since: bool = False


def run(request: Request) -> Reply:
    """Writes the record and its page, and exits with 0 whatever the verdicts."""
    from tfbptt.report.claims import claims_summary, write_claims_page

    keys, folder = dict(request.keys), request.folder
    # Every group of keys that names a class is a claim, so a user's own needs no registering.
    configs = {
        key: each for key, each in keys.items() if isinstance(each, dict) and "_target_" in each
    }
    newer = [key for key, each in configs.items() if source_of(each["_target_"]) == SINCE]
    own = typed(_OwnKeys, {"since": keys.pop("since")})
    names = _chosen(keys.pop("only"), list(configs), newer, own.since)
    setup = typed(Setup, {key: each for key, each in keys.items() if key not in configs})
    chosen = {name: _claim(name, configs[name]) for name in names}
    commands = {name: _command(name, request) for name in names}
    record = run_claims(chosen, setup, folder, request.launcher or InProcess(), commands)
    files = [("Record", folder / CLAIMS), ("Report", write_claims_page(folder))]
    return Reply(claims_summary(record), record, files)


def _chosen(only: object, known: list[str], newer: list[str], since: bool) -> list[str]:
    usual = [name for name in known if name not in newer]
    wanted = usual if only is None else only if isinstance(only, list) else [only]
    if not wanted:
        raise UserError(f"only=[] picks no claim. Choose among: {', '.join(known)}.")
    for name in wanted:
        check_choice("only", name, known)
    return [name for name in known if name in wanted or (since and name in newer)]


def _claim(name: str, config: Record) -> Claim:
    kind = locate(f"{name}._target_", config["_target_"], Claim)  # type: ignore[type-abstract]
    return typed(kind, {key: each for key, each in config.items() if key != "_target_"}, f"{name}.")


def _command(name: str, request: Request) -> str:
    """The command that repeats one claim, with those of the user's overrides that bear on it."""
    bearing = {name, *(each.name for each in fields(Setup))}
    flags = [word for path in request.config_dirs for word in ("--config-dir", path)]
    overrides = [
        each
        for each in request.overrides
        if key_of(each).rpartition("@")[2].partition(".")[0] in bearing
    ]
    return shlex.join(["tfbptt", "claims", *flags, f"only=[{name}]", *overrides])
