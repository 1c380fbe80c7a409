import subprocess
from pathlib import Path

import pytest

from tfbptt.core.machine import software

ROOT = Path(__file__).parents[1]


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="needs a checkout")
def test_a_run_from_a_checkout_records_its_commit():
    command = ["git", "describe", "--always", "--dirty", "--abbrev=12"]
    assert software()["commit"] == subprocess.check_output(command, cwd=ROOT, text=True).strip()
