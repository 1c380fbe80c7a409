"""The manual's examples run, and its links lead somewhere."""

import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "runs/README.md", *sorted((ROOT / "docs").glob("*.md"))]
SHORTENED = ["steps=5", "seeds=1", "trials=1", "arms=[hybrid]"]


def blocks(page):
    return re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("page", ["your-data.md", "models.md", "records.md", "extending.md"])
def test_a_pages_examples_run(cli, tmp_path, monkeypatch, page):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    (tmp_path / "my_conf/data").mkdir(parents=True)
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])
    assert blocks(page)
    for language, code in blocks(page):
        if language == "yaml":
            (tmp_path / "my_conf/data/maximum.yaml").write_text(code)
        elif language == "python" and page == "extending.md":
            (tmp_path / "mine.py").write_text(code)
        elif language == "python":
            exec(code, {})
        else:
            arguments = shlex.split(code.partition("tfbptt ")[2])
            done = cli(*arguments, *(SHORTENED if arguments[0] == "compare" else ()))
            assert done.code == 0, done.err


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
