"""The manual's examples run, and its links lead somewhere.

Each page runs from top to bottom in a folder that holds `examples/` alone. A block is

- commands, if it is marked `sh`, `console` or nothing;
- a file, if it is `python` or `yaml` and its first line is a comment with the file's name;
- run, if it is any other `python`;
- only shown, if its language is in SHOWN.

Any other block fails, and so does a command that is neither tfbptt's nor in NOT_RUN.
"""

import json
import re
import shlex
import shutil
import sys
import textwrap
from importlib import invalidate_caches
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
MANUAL = sorted((ROOT / "docs").rglob("*.md"))
PAGES = [ROOT / "README.md", ROOT / "runs/README.md", *MANUAL]
FOUR_JOBS = ROOT / "docs/getting-started.md"  # runs at its full size, in a test of its own

SHOWN = {"text", "json", "latex"}
# Other programs' commands, by how they start.
NOT_RUN = {
    r"make |pip |python3 -m venv |source |cd ": "sets up the shell, or runs these tests",
    r"tensorboard ": "serves until it is stopped",
    r"python benchmarks/": "takes minutes",
}
# A command with one of these words only has its config composed, which checks its keys.
KEYS_ONLY = {
    r"(data|experiment)=(silverbox|tanks|jsb.*|shakes.*|etth1|emps|wiener.*|tour.*)": "downloads",
    r"bench": "takes minutes",
}
# These words are checked in the same way, and the command then runs without them.
DROPPED = {
    r"device=gpu": "needs a GPU",
    r"data\.length=16,64,.*": "multiplies the fits",
    r"\+?hydra[./]launcher.*": "needs Slurm, or starts workers",
}
# These keys replace a command's own.
SHRUNK = {
    "train": ["steps=2", "validations=1"],
    "compare": ["steps=2", "validations=1", "seeds=1", "trials=1", "arms=[hybrid]"],
    "scale": ["rounds=3", "length=8", "lengths=[]", "batches=[]", "widths=[]", "threads=[]"],
    "claims": ["steps=2", "seeds=2", "lengths=[16,32]"],
}
# A sweep keeps one seed, and `claims` leaves out those that spend seconds on a clock.
SEEDS = r"seed=range\(.*\)", "seed=0"
TIMED = {"linear_time", "sequential", "decoupling"}
IN_PLACE_OF_ALL_CLAIMS = "shared_weights"

FENCED = re.compile(r"(?ms)^ *```(\w*)[^\n]*\n(.*?)^ *```")


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def commands(code):
    lines = code.replace("\\\n", " ").splitlines()
    return [words for line in lines if (words := shlex.split(line, comments=True))]


def has(rule, word):
    return any(re.fullmatch(pattern, word) for pattern in rule)


def key_of(word):
    return word.partition("=")[0]


def replaced(words, overrides):
    keys = {key_of(each) for each in overrides}
    return [*(each for each in words if key_of(each) not in keys), *overrides]


def first_point(words):
    """One run of a sweep, since `--cfg` shows no more."""
    if "-m" not in words:
        return words
    # A range, a choice or an interval gives its first number.
    words = [re.sub(r"=\w+\(\D*([^,)]+).*", r"=\1", each) for each in words if each != "-m"]
    return [each if "[" in each else each.partition(",")[0] for each in words]


def shrunk(words):
    words = [re.sub(*SEEDS, each) for each in words if not has(DROPPED, each)]
    if words[0] == "claims":
        only = re.findall(r"\w+", "".join(each[5:] for each in words if key_of(each) == "only"))
        quick = [each for each in only if each not in TIMED] or [IN_PLACE_OF_ALL_CLAIMS]
        words = replaced(words, [f"only=[{','.join(quick)}]"])
    return replaced(words, SHRUNK.get(words[0], []))


@pytest.fixture
def follow(cli, tmp_path, monkeypatch):
    """Does what a page says."""
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    for folder in (".", "examples"):  # PYTHONPATH
        monkeypatch.syspath_prepend(tmp_path / folder)
    modules = []

    def succeed(words):
        done = cli(*words)
        assert done.code == 0, f"tfbptt {shlex.join(words)}\n{done.err}"

    def run(words, shrink):
        line = " ".join(words)
        if any(re.match(pattern, line) for pattern in NOT_RUN):
            return
        program, *words = (each for each in words if key_of(each) != "PYTHONPATH")
        assert program == "tfbptt", f"no rule covers the command: {line}"
        if any(has(KEYS_ONLY | DROPPED, each) for each in words):
            succeed([*first_point(words), "--cfg", "all"])
        if not any(has(KEYS_ONLY, each) for each in words):
            succeed(shrink(words))

    def save(name, code):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(code)
        invalidate_caches()
        if path.suffix == ".py":
            modules.append(path.stem)

    def follow(text, shrink=shrunk):
        prose = FENCED.sub("", text)
        assert not re.search(r"```|~~~|(?m:^ {4,}tfbptt )", prose), "a block is not fenced"
        names = {}
        for language, indented in FENCED.findall(text):
            code = textwrap.dedent(indented)
            if language in ("sh", "console", ""):
                for words in commands(code):
                    run(words, shrink)
            elif named := re.match(r"# ([\w/]+\.(?:py|yaml))\n", code):
                save(named[1], code)
            elif language == "python":
                names.setdefault("__name__", "__main__")  # as in a script, where it has classes
                exec(code, names)
            else:
                assert language in SHOWN, f"no rule covers this {language} block:\n{code}"
                assert not re.search(r"(?m)^(\$ )?tfbptt ", code), "no rule runs a shown command"
        return names

    yield follow
    for module in modules:
        sys.modules.pop(module, None)


def verdicts():
    records = [json.loads(each.read_text()) for each in Path("runs").rglob("claims.json")]
    return {(each["id"], each["verdict"]) for record in records for each in record["claims"]}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("page", [each for each in PAGES if each != FOUR_JOBS], ids=name_of)
@pytest.mark.slow
def test_a_pages_examples_run(follow, page):
    follow(page.read_text())
    if page.name == "extending.md":
        assert ("forgets", "supported") in verdicts()
        pages = "".join(each.read_text() for each in Path("runs/claims").glob("*/report.html"))
        assert "A wider net remembers for longer" in pages
        assert "--config-dir" in pages, "the command that repeats it must find it"


def without_slurm(words):
    return [each for each in words if "launcher" not in each]


@pytest.mark.slow
def test_the_four_jobs_end_as_the_page_says_when_nothing_is_shrunk(follow):
    names = follow(FOUR_JOBS.read_text(), shrink=without_slurm)
    assert verdicts() == {
        ("gradient_decay", "supported"),
        ("sequential", "qualified"),
        ("exposure_bias", "supported"),
        ("gradient_decay", "contradicted"),
    }
    assert Path("runs/paper/figures/delay-sweep.pdf").exists()
    assert Path("runs/paper/report.tex").read_text().count(" & 3 & ") >= 2 * 12
    trials = [json.loads(each.read_text()) for each in Path("runs/search").glob("*/result.json")]
    assert any(each["stopped_at"] for each in trials)
    assert Path("runs/search/optimization_results.yaml").exists()
    forecast = names["forecast"]
    assert len(forecast) == 24
    assert forecast.level.between(forecast.level_low, forecast.level_high).all()
    assert Path("runs/notebook/tank.onnx").exists()


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("```bash\nls\n```", "no rule covers this bash block"),
        ("```yaml\nwidth: 8\n```", "no rule covers this yaml block"),
        ("```sh\nsbatch job.sh\n```", "no rule covers the command"),
        ("```text\ntfbptt claims\n```", "no rule runs a shown command"),
        ("    tfbptt claims\n", "not fenced"),
        ("- A step:\n  ```\n  tfbptt trian\n  ```", "no command"),
        ("```sh\ntfbptt train -m data=silverbox sede=0,1\n```", "no key"),
        ("```sh\ntfbptt train hydra/launcher=slurm hydra.launcher.queue=a\n```", "no key"),
    ],
)
def test_no_example_goes_unchecked_unnoticed(follow, text, complaint):
    with pytest.raises(AssertionError, match=complaint):
        follow(text)


@pytest.mark.parametrize("page", MANUAL, ids=name_of)
def test_the_index_lists_every_page(page):
    assert f"]({name_of(page)}) |" in (ROOT / "README.md").read_text()


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_to_files_and_headings(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", FENCED.sub("", target.read_text()))
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
