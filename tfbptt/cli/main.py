"""The entry point: picks the command, and turns errors into one message and an exit code."""

import gc
import io
import os
import re
import sys

from tfbptt.core.errors import BAD_INPUT, UserError, suggestion
from tfbptt.core.text import printable

COMMANDS = {
    "claims": "tests the ten claims of Deep Learning, chapter 10, on this machine",
    "compare": "trains the three models and the baselines on one data set, and recommends one",
    "predict": "runs a trained model on a file, or continues a text",
    "export": "writes one step of a trained model as ONNX, to run without Python",
    "train": "trains one model; with -m, one for each combination of the listed values",
    "report": "makes figures and tables from finished runs, as HTML, CSV and LaTeX",
    "inspect": "shows how a table is read, and what may be wrong with it",
    "scale": "measures where teacher forcing is faster: by length, batch, width and threads",
    "bench": "times this package's kernels against torch, JAX and tsfast",
}

_USAGE = """\
Teacher forcing, BPTT or both: on your data and your hardware.

usage: tfbptt COMMAND [KEY=VALUE ...]

{commands}

examples:
  tfbptt claims
  tfbptt compare data=delay
  tfbptt compare data=table data.path=plant.csv data.inputs=[valve] data.targets=[level]
  tfbptt train -m model=output_recurrent,hidden_recurrent,hybrid seed=0,1

`tfbptt COMMAND --help` lists a command's keys. Results go under runs/, or to hydra.run.dir=DIR.
"""


def _run(arguments: list[str]) -> int:
    command = arguments[0] if arguments else "--help"
    if command in ("-h", "--help", "help"):
        lines = (f"  {name:<9}{summary}" for name, summary in COMMANDS.items())
        print(_USAGE.format(commands="\n".join(lines)), end="")
        return 0
    if command == "--version":
        from tfbptt.core.machine import VERSION

        print(VERSION)
        return 0
    if command in ("-sc", "--shell-completion"):
        return _complete(arguments)
    if command not in COMMANDS:
        raise UserError(
            f"There is no command {command}.{suggestion(command, COMMANDS)} "
            f"The commands are: {', '.join(COMMANDS)}."
        )
    from tfbptt.cli.app import Command  # only now, so that --help answers at once

    return Command(command, arguments[1:]).main()


def _complete(arguments: list[str]) -> int:
    """Tab completion. Hydra knows no commands, so it gets the shell's line without that word."""
    if not arguments[-1].startswith("query="):
        return _run(["train", *arguments])
    program, *words = re.split(r"\s+", os.environ.get("COMP_LINE", ""), maxsplit=2)
    if len(words) < 2:
        print(*(each for each in COMMANDS if each.startswith("".join(words))))
    elif words[0] in COMMANDS:
        os.environ["COMP_LINE"] = f"{program} {words[1]}"
        return _run([words[0], *arguments])
    return 0


def main() -> None:
    # Loading torch makes many long-lived objects, and collecting garbage often would scan them all.
    gc.set_threshold(100_000)
    if isinstance(sys.stdout, io.TextIOWrapper):  # its encoding may lack ± or a name's letters
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        code = _run(sys.argv[1:])
        sys.stdout.flush()
    except UserError as error:
        print(f"error: {printable(str(error))}", file=sys.stderr)
        code = BAD_INPUT
    except KeyboardInterrupt as stop:
        print(f"\n{str(stop) or 'Interrupted.'}", file=sys.stderr)
        code = 128 + getattr(stop, "signal_number", 2)
    except BrokenPipeError:  # the reader, such as `head`, has closed the pipe
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        code = 141
    sys.exit(code)
