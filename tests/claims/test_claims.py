"""`tfbptt claims` as a user runs it."""

import json
import re
import shlex
from dataclasses import dataclass
from pathlib import Path

import pytest

from tfbptt import UserError
from tfbptt.cells import Tanh
from tfbptt.claims.account import Account, Panel, Series, over
from tfbptt.claims.base import Claim, scores
from tfbptt.claims.book.decoupling import Decoupling
from tfbptt.claims.setup import Measurement, Setup
from tfbptt.claims.verdicts import estimated
from tfbptt.data import Delay, Lorenz
from tfbptt.measure import timing
from tfbptt.training.fit import Fit

LEARNING = ["expressiveness", "hybrid_needs_bptt", "exposure_bias"]
SINCE = ["linear_scan", "feedback_gradient", "chaos"]
SHORT = "lengths=[16,64,256]"


@pytest.fixture
def claims(cli):
    """Runs the command into one folder; gives its output, with the entries by their ids."""

    def run(*overrides):
        result = cli("claims", "hydra.run.dir=out", *overrides)
        assert result.code == 0, result.err
        record = json.loads(Path("out/claims.json").read_text(), parse_constant=pytest.fail)
        assert record["format"] == 1
        result.by_id = {each["id"]: each for each in record["claims"]}
        result.verdicts = {name: each["verdict"] for name, each in result.by_id.items()}
        return result

    return run


def test_the_exact_claims_hold_and_their_controls_do_not(claims):
    run = claims("only=[gradient_decay,backprop,shared_weights,linear_memory]", SHORT)
    assert run.verdicts == {
        "backprop": "supported",
        "shared_weights": "supported",
        "gradient_decay": "supported",
        "linear_memory": "qualified",
    }
    page = Path("out/report.html").read_text()
    for name, claim in run.by_id.items():
        assert claim["control"]["verdict"] == "contradicted"
        assert claim["account"]["figure"] in run.out
        assert Path(f"out/figures/{name}.svg").exists()
    assert "3 supported, 1 qualified" in run.out
    assert "0.5 × 2.5 + 1 × 3 = 4.25" in page
    assert "backprop=recompute keeps" in page
    assert page.count("What the book says") == 4
    assert "added claim" not in page
    assert page.count("The test rejects the control, as it should.") == 4
    assert "Section 10.2.2, equations 10.25 and 10.26." in page
    assert page.index("forwards</h3>") < page.index("backwards</h3>") < page.index("0.5 × 1 = 0.5")
    sections = page.split('<section id="claim-')[1:]
    assert ["<dt>Seed." in each for each in sections] == [True, False, False, False]
    assert ["<dt>Jacobian." in each for each in sections] == [False, False, True, False]
    assert ["<dt>Shared or tied." in each for each in sections] == [False, True, False, False]
    assert "Span" not in page
    assert len(set(run.by_id["linear_memory"]["control"]["evidence"]["bytes"])) == 1


class OwnCell(Tanh):
    pass


@dataclass(kw_only=True)
class Own(Claim):
    title = says = "Any net will do"

    def trials(self, setup):
        task, cell = Delay(delay=1, length=8), f"{__name__}.OwnCell"
        return {"fits": setup.fits(task, "hybrid", 4, cell=cell, depth=2, output_lags=3, lr=0.1)}

    def cases(self, records):
        return {"free": scores(records["fits"], "free")}, {"free": [0.0, 0.0]}

    @staticmethod
    def checks(case):
        return [estimated("accuracy", case["free"], at_least=0.1)]

    def account(self, _setup, evidence, _control):
        panel = Panel("accuracy", None, [Series("net", "", [over(evidence["free"])])])
        return Account("figure", "ran", "control", [panel], "caption")


def test_a_users_claim_varies_the_model_and_is_not_credited_to_the_book(claims):
    overrides = f"+own._target_={__name__}.Own", "steps=1", "seeds=2"
    claim = claims(*overrides, "only=own").by_id["own"]
    config = json.loads(Path("out", claim["trials"][0], "result.json").read_text())["config"]
    assert config["lr"] == 0.1
    wanted = {"cell": f"{__name__}.OwnCell", "depth": 2, "output_lags": 3}
    assert config["model"].items() >= wanted.items()
    page = Path("out/report.html").read_text()
    assert not [each for each in ("the book", "Goodfellow") if each in page]
    claims(*overrides, "only=[own,backprop]")
    page = Path("out/report.html").read_text()
    assert "chapter 10, and 1 added claim, measured" in page
    assert page.count("What the book says") == page.count("<h3>The claim</h3>") == 1


def fits(model, **options):
    return Setup(seed=0, seeds=1, steps=1, lengths=[16, 32]).fits(Delay(), model, 4, **options)


def test_a_cell_may_be_given_as_its_class():
    [by_class], [by_path] = (fits("hybrid", cell=each) for each in (OwnCell, f"{__name__}.OwnCell"))
    assert by_class.identity == by_path.identity


def test_a_task_may_have_a_list_among_its_keys():
    setup = Setup(seed=0, seeds=1, steps=1, lengths=[16, 32])
    [one], [again], [two] = (
        setup.fits(Lorenz(rows=1000, observed=list(each)), "hybrid", 4) for each in ("x", "x", "xy")
    )
    assert one.dataset is again.dataset
    assert (one.dataset.outputs, two.dataset.outputs) == (1, 2)


@pytest.mark.parametrize(
    ("model", "options", "words"),
    [
        ("hybrid", {"dept": 2}, "Did you mean depth?"),
        ("hybrid", {"seed": 2}, "takes no seed"),
        ("hybrid", {"forcing": "never"}, "as a dict"),
        ("output_recurrent", {"cell": "gru"}, "takes no cell for output_recurrent"),
        ("hybird", {}, "Did you mean hybrid?"),
    ],
)
def test_a_key_that_a_fit_lacks_is_refused(model, options, words):
    with pytest.raises(UserError, match=words):
        fits(model, **options)


@pytest.mark.slow
def test_a_changed_key_moves_the_verdict_the_words_and_the_command(claims, cli):
    changes = ["gradient_decay.large=1.2", "gradient_decay.between=5", "seed=2"]
    run = claims("only=gradient_decay", "backprop.width=3", "gradient_decay.width=64", *changes)
    claim = run.by_id["gradient_decay"]
    assert claim["verdict"] == "contradicted"
    assert "no guarantee" not in Path("out/report.html").read_text()
    program, *arguments = shlex.split(claim["command"])
    assert program == "tfbptt"
    assert set(changes) < set(arguments)
    assert "backprop.width=3" not in arguments
    assert claim["account"]["figure"] in cli(*arguments).out


@pytest.mark.slow
def test_with_one_step_nothing_that_rests_on_learning_is_supported(claims):
    run = claims(f"only=[{','.join(LEARNING)}]", "steps=1", "seeds=2")
    assert run.verdicts == dict.fromkeys(LEARNING, "inconclusive")
    assert all(each["reason"] for each in run.by_id.values())
    page = Path("out/report.html").read_text()
    rows = re.findall(r"<td>accuracy with[^<]*</td>.*", page)
    ends = [float(end) for pair in re.findall(r"\((\S+) to (\S+)\)", "".join(rows)) for end in pair]
    assert 0 <= min(ends) <= max(ends) <= 1


@pytest.mark.slow
def test_the_later_claims_stand_apart_and_need_learning(claims):
    run = claims("only=[backprop]", "since=true", "steps=1", "seeds=2", SHORT)
    assert run.verdicts == {"backprop": "supported"} | dict.fromkeys(SINCE, "inconclusive")
    assert [each["since_book"] for each in run.by_id.values()] == [False, True, True, True]
    book, later = Path("out/report.html").read_text().split('<section id="since">')
    assert (book.count("What the book says"), later.count("What the book says")) == (1, 0)
    assert later.count("What later work says") == 3
    assert "added claim" not in book
    spans = {each["name"]: each["outcome"] for each in run.by_id["linear_scan"]["checks"]}
    assert spans["slope of span"] == spans["the scan's gradient error"] == "holds"


def test_diverged_fits_are_counted(claims):
    run = claims("only=[exposure_bias]", "steps=3", "seeds=2", "exposure_bias.lr=1e9")
    assert run.verdicts == {"exposure_bias": "inconclusive"}
    assert "2 of 2 runs diverged" in run.out


def test_finished_trials_are_not_repeated_after_an_interruption(claims, cli, monkeypatch):
    overrides = "only=[exposure_bias]", "steps=2", "seeds=1"
    begun = []

    def counting(work):
        def counted(trial, on_step):
            begun.append(trial.folder)
            if len(begun) == 4:
                raise KeyboardInterrupt
            return work(trial, on_step)

        return counted

    for kind in (Fit, Measurement):
        monkeypatch.setattr(kind, "work", counting(kind.work))
    assert cli("claims", "hydra.run.dir=out", *overrides).code == 130
    claim = claims(*overrides).by_id["exposure_bias"]
    assert len(begun) == len(set(begun)) + 1 == len(claim["trials"]) + 1
    assert "one seed gives no interval" in claim["reason"]


@pytest.mark.slow
def test_a_busy_machine_is_named_and_its_timing_is_taken_again(claims, monkeypatch):
    overrides = "only=[linear_time]", "lengths=[16,64]", "linear_time.timed_lengths=[16,64]"
    monkeypatch.setattr(timing, "_TURN_S", 1e-6)
    for share in (0.4, 0.6):
        monkeypatch.setattr(timing, "free_share", lambda _, share=share: share)
        run = claims(*overrides)
        assert run.verdicts == {"linear_time": "inconclusive"}
        assert f"left {share:.0%} of a core free" in " ".join(run.out.split())


def test_decoupling_draws_what_decides_and_marks_an_arm_that_fell_back_on_the_loop():
    reference = Path(__file__).parents[2] / "runs/reference/claims.json"
    [stored] = (e for e in json.loads(reference.read_text())["claims"] if e["id"] == "decoupling")
    evidence, control = stored["evidence"], stored["control"]["evidence"]
    evidence["timed"]["hardware"]["device"] = "gpu"
    evidence["timed"]["arms"]["same_tuned"]["engine"] = "loop"
    setup = Setup(seed=0, seeds=1, steps=1, lengths=[16, 32])
    account = Decoupling(**stored["config"]).account(setup, evidence, control)
    drawn = {each.series[0].points[0]["mean"] for each in account.panels}
    assert drawn == {each["value"] for each in stored["checks"]}
    rows = [row for row in account.tables[0].rows if row[0].startswith("same net")]
    assert [row[1] for row in rows] == ["loop (Python loop), GPU"]


@pytest.mark.parametrize(
    ("override", "words"),
    [
        ("only=[sequental]", "Did you mean sequential?"),
        ("only=[]", "picks no claim"),
        ("seeds=0", "seeds=0 is out of range"),
        ("steps=many", "steps has a value that does not fit"),
        ("lengths=[64]", "two or more lengths"),
        ("lengths=[64,16]", "rising order"),
        ("lengths=[8,16]", "from 16 to"),
        ("lengths=[16,99999999]", "out of range"),
        ("device.count=2", "one process"),
        ("+sedes=4", "Did you mean seeds?"),
        ("+sequential.widht=4", "Did you mean sequential.width?"),
        ("expressiveness.delay=24", "expressiveness.delay=24 is out of range"),
        ("backprop._target_=pathlib.Path", "not a subclass"),
    ],
)
def test_bad_input_is_refused_before_anything_runs(cli, override, words):
    result = cli("claims", override)
    assert result.code == 2
    assert words in result.err
    assert not list(Path().rglob("*.json"))


@pytest.mark.slow
def test_the_default_run_gives_the_documented_verdicts(claims):
    run = claims()
    verdicts = dict(run.verdicts)
    # The tests' own load may disturb the one verdict that needs a clock.
    assert verdicts.pop("linear_time") in ("supported", "inconclusive")
    assert verdicts.pop("sequential") == verdicts.pop("linear_memory") == "qualified"
    assert list(verdicts.values()) == ["supported"] * 7
    assert {each["control"]["verdict"] for each in run.by_id.values()} == {"contradicted"}
    decoupling = run.by_id["decoupling"]["evidence"]
    assert len(set(decoupling["sharded"]["process_ids"])) == 2
    engines = {each["engine"] for each in decoupling["timed"]["arms"].values()}
    assert "loop" in engines
    assert len(engines) > 1
    assert all(each["cites"].startswith("Section 10.") for each in run.by_id.values())
    assert not re.search("closed loop|tuned", Path("out/report.html").read_text())
