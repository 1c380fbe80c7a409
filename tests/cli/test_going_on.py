"""A command into a folder with other settings is refused, and names the command that goes on."""

import json
import shlex
import shutil

import pytest
import yaml
from running import SMALL, records_under
from support import plant_table

from tfbptt.cli.arguments import for_hydra

QUICK = [*SMALL, "steps=2", "validations=1", "hydra.run.dir=a b's"]
COMPARE = ["compare", *SMALL, "validations=1", "seeds=1", "arms=[hybrid]", "hydra.run.dir=out"]


def files_in(folder):
    return {each: each.read_bytes() for each in folder.rglob("*") if each.is_file()}


def records_in(folder):
    return {each: each.read_bytes() for each in folder.rglob("result.json")}


def way_on(cli, folder, *arguments):
    """The command that a refusal names. The refusal itself must change nothing."""
    before = files_in(folder)
    refused = cli(*arguments)
    assert refused.code == 2, refused.err
    assert files_in(folder) == before
    program, *words = shlex.split(refused.err.splitlines()[-1])
    assert program == "tfbptt", refused.err
    return words


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("lr=1e-5 model.cell=gru", "seed=1"),
        ("model=output_recurrent forcing=sparse forcing.every=3", "model.cell=gru forcing=blend"),
        ("optimizer=sgd callbacks=early_stopping", "match_parameters=true"),
        ("optimizer._target_=torch.optim.SGD", "optimizer=sgd callbacks=early_stopping"),
    ],
)
def test_the_named_command_goes_on_with_the_run(first, second, cli, tmp_path):
    assert cli("train", *QUICK, *first.split()).code == 0
    before = records_in(tmp_path)
    done = cli(*way_on(cli, tmp_path, "train", *QUICK, *second.split()))
    assert done.code == 0, done.err
    assert records_in(tmp_path) == before


def test_the_named_command_quotes_the_user_s_names(cli, tmp_path):
    names = {"valve": "it's ${x}, (1)", "level": "CO [mg]"}
    plant_table().rename(columns=names).to_csv(tmp_path / "ä=1.csv", index=False)
    plant_table().to_csv(tmp_path / "b.csv", index=False)
    keys = ["train", "data=table", *QUICK[1:]]
    first = "data.path=ä=1.csv", f'data.inputs=["{names["valve"]}"]', "data.targets=CO [mg]"
    assert cli(*keys, *first).code == 0
    before = records_in(tmp_path)
    done = cli(*way_on(cli, tmp_path, *keys, "data.path=b.csv", "data.targets=level"))
    assert done.code == 0, done.err
    assert records_in(tmp_path) == before


@pytest.fixture
def defaults(tmp_path):
    """Sets what the user's data set `mine` suggests, and gives the arguments that choose it."""
    (tmp_path / "conf/data").mkdir(parents=True)

    def suggest(**keys):
        config = {"defaults": ["plant", "_self_"], "suggested": keys}
        (tmp_path / "conf/data/mine.yaml").write_text(yaml.safe_dump(config))
        return "--config-dir", "conf", "data=mine"

    return suggest


@pytest.mark.parametrize("overrides_known", [True, False])
def test_a_sweep_whose_defaults_have_changed_starts_no_second_set(
    overrides_known, defaults, cli, tmp_path
):
    keys = ["train", "-m", *QUICK[1:], "model=output_recurrent,hybrid"]
    assert cli(*keys, *defaults(lr=0.02, cell="gru")).code == 0
    if not overrides_known:  # as the first release left it
        [file] = tmp_path.rglob("sweep.json")
        plan = json.loads(file.read_text())
        for name, entry in plan["runs"].items():
            del entry["overrides"]
            shutil.rmtree(file.parent / name / ".hydra")
        file.write_text(json.dumps(plan))
    keys += defaults()
    done = cli(*way_on(cli, tmp_path, *keys), "seed=0,1")
    assert "4 finished (2 from before)" in done.out, done.err
    assert way_on(cli, tmp_path, *keys), "going on must not make the folder forget"


def test_a_sweep_that_leaves_a_key_at_its_default_extends_the_folder(cli, tmp_path):
    assert cli("train", "-m", *QUICK, "lr=0.1").code == 0
    assert cli("train", "-m", *QUICK).code == 0
    assert sorted(each["config"]["lr"] for each in records_under(tmp_path).values()) == [0.01, 0.1]


@pytest.mark.slow
def test_a_sweep_of_comparisons_goes_on_and_extends(defaults, cli, tmp_path):
    keys = [*(each for each in COMPARE if each != "data=plant"), "-m", "trials=2", "clip=1,2"]
    assert cli(*keys, *defaults(steps=2, lr=0.02)).code == 0
    before = records_in(tmp_path)
    keys += defaults(steps=3)
    assert cli(*way_on(cli, tmp_path, *keys)).code == 0
    assert records_in(tmp_path) == before
    assert way_on(cli, tmp_path, *keys)
    assert cli(*keys, "steps=1").code == 0
    assert len(list(tmp_path.glob("out/*/compare.json"))) == 4


def test_points_that_would_share_a_folder_are_refused(cli):
    assert "share a folder" in cli(*COMPARE, "-m", "lr=0.1,0.2", "hydra.sweep.subdir=one").err


@pytest.mark.parametrize("config", [{"fixed": ["lr"]}, {}])
def test_a_rerun_of_a_comparison_leaves_alone_what_was_set_then(config, tmp_path):
    """A config from before the key `fixed` has those keys in its overrides alone."""
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(config))
    (tmp_path / "overrides.yaml").write_text(yaml.safe_dump([] if config else ["lr=0.1"]))
    rerun = ["--config-path", str(tmp_path), "--config-name", "config", "steps=2"]
    assert for_hydra("compare", rerun)[-1] == "++fixed=[lr,steps]"
