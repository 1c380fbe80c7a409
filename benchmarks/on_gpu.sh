#!/usr/bin/env bash
# What `make test-gpu` runs. It installs and downloads nothing. A part that fails stops no other,
# since time on a GPU node is scarce, and all parts share one time limit.
set -u
# The project's own environment if there is one, and else whichever Python is active.
PYTHON=${PYTHON:-python3}
[ -x "${VENV:-.venv}/bin/python" ] && PYTHON=${VENV:-.venv}/bin/python
export PYTHONPATH=$PWD${PYTHONPATH:+:$PYTHONPATH}  # so the project need not be installed
DEVICE=${DEVICE:-gpu}
LIMIT_S=${LIMIT_S:-460}
RECORDS=${RECORDS:-runs/test-gpu/$(date +%Y-%m-%d_%H-%M-%S)}

# Without this, a machine with no GPU would skip every test and pass.
"$PYTHON" - "$DEVICE" <<'PYTHON' || exit 2
import re
import sys
import tomllib
from importlib.metadata import distributions
from pathlib import Path

needed = tomllib.loads(Path("pyproject.toml").read_text())["project"]["dependencies"]
found = {str(each.name).lower().replace("_", "-") for each in distributions()}
wanted = [*needed, "pytest", "pytest-xdist", "hypothesis"]
if missing := [each for each in wanted if re.match(r"[\w-]+", each)[0] not in found]:
    sys.exit(
        f"error: {sys.executable} lacks these libraries. Where there is a network, run\n"
        f"  pip install {' '.join(map(repr, missing))}\nor name another Python with PYTHON=PATH."
    )

from tfbptt.core.errors import UserError
from tfbptt.core.machine import hardware, pick_device

try:
    print("Testing on", hardware(pick_device(sys.argv[1]))["device_name"])
except UserError as error:
    sys.exit(f"error: make test-gpu needs a working GPU; DEVICE=cpu only rehearses it.\n{error}")
PYTHON

if [ -n "$(ls -A "$RECORDS" 2>/dev/null)" ]; then
    echo "error: $RECORDS is not empty. Name a new folder with RECORDS=DIR." >&2
    exit 2
fi
mkdir -p "$RECORDS" || exit 2
trap 'exit 130' INT
failed=0

# part NAME MOST_SECONDS COMMAND...
part() {
    local name=$1 most=$2 began=$SECONDS left=$((LIMIT_S - SECONDS)) code=124 outcome
    shift 2
    if ((left > 0)); then
        timeout --foreground -s INT -k 10 $((most < left ? most : left)) "$@" \
            >"$RECORDS/$name.log" 2>&1
        code=$?
    fi
    case $code in
        0) outcome=passed ;;
        124) outcome="out of time" ;;
        *) outcome="failed with exit code $code; see $name.log" ;;
    esac
    ((code == 0)) || failed=1
    printf '%-8s %4d s  %s\n' "$name" $((SECONDS - began)) "$outcome" | tee -a "$RECORDS/summary.txt"
}

# The variable of a command's name, in capitals, adds keys to it.
run() {
    local name=$1 more=${1^^} words
    shift
    read -ra words <<<"${!more:-}"
    part "$name" "$LIMIT_S" "$PYTHON" -m tfbptt "$name" "device=$DEVICE" "$@" "${words[@]}" \
        "hydra.run.dir=$RECORDS/$name"
}

# Compiling kernels takes most of the tests' time, so they run side by side. The timings run alone.
part tests $((LIMIT_S / 2)) "$PYTHON" -m pytest -m gpu -v -n "$(nproc)" --maxprocesses 8 \
    "--junitxml=$RECORDS/tests.xml"
run bench 'only=[hybrid,closed]' rounds=5
run scale rounds=11
run compare data=plant steps=100 seeds=2 trials=1
run claims

echo "Records: $RECORDS"
exit $failed
