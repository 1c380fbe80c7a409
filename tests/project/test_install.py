"""The package as a user gets it: from a wheel and from git, run from another folder."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def shipped(root, folder):
    paths = (each for each in (root / folder).rglob("*") if "__pycache__" not in each.parts)
    return {each.relative_to(root / folder) for each in paths if each.is_file()}


@pytest.mark.slow
@pytest.mark.parametrize("way", ["wheel", "git"])
def test_an_installed_copy_runs_from_another_folder(tmp_path, way):
    source, site = tmp_path / "source", tmp_path / "site"
    for folder in ("tfbptt", "hydra_plugins"):
        shutil.copytree(
            ROOT / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__")
        )
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    if way == "wheel":
        run(sys.executable, "-m", "build", "--outdir", tmp_path / "dist", source)
        [package] = (tmp_path / "dist").glob("*.whl")
    else:
        if not shutil.which("git"):
            pytest.skip("needs git")
        author = "-c", "user.name=test", "-c", "user.email=test@example.org"
        for command in (["init"], ["add", "."], [*author, "commit", "-m", "test"]):
            run("git", *command, cwd=source)
        package = f"git+{source.as_uri()}"
    run(sys.executable, "-m", "pip", "install", "--no-deps", "--target", site, package)
    assert shipped(site, "tfbptt") >= shipped(source, "tfbptt")

    elsewhere = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}}
    where = run(sys.executable, "-c", "import tfbptt.conf as c; print(c.__file__)", **elsewhere)
    assert where.startswith(str(site))
    quick = "steps=5", "seeds=2", "arms=[output_recurrent,hidden_recurrent,hybrid]"
    assert "hidden_recurrent" in run(site / "bin/tfbptt", "compare", *quick, **elsewhere)
    assert list(tmp_path.glob("runs/compare/*/compare.json"))
    swept = run(site / "bin/tfbptt", "train", "-m", "steps=2", "seed=0,1", **elsewhere)
    assert "2 runs: 2 finished" in swept
