"""What all commands share: their help, and which of them take a launcher."""

import re

import pytest

OF_A_FIT = {"backprop", "data", "device", "optimizer", "callbacks", "logger", "trainer", "loss"}


def groups_in(run):
    assert run.code == 0, run.err
    lines = re.findall(r"^  (\S+): (.+)$", run.out.partition("Set a key")[0], re.MULTILINE)
    return {group: options.split(", ") for group, options in lines}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "groups"),
    [
        ("train", {*OF_A_FIT, "model", "forcing"}),
        ("compare", OF_A_FIT),
        ("claims", {"device"}),
        ("bench", {"device"}),
        ("scale", {"device"}),
        ("inspect", set()),
        ("predict", set()),
    ],
)
def test_help_lists_only_what_the_command_can_use(cli, command, groups):
    run = cli(command, "--help")
    listed = groups_in(run)
    assert listed.keys() - {"experiment"} == groups
    assert "experiment" not in listed or command == "compare"
    assert ("GROUP=OPTION" in run.out) == bool(groups)
    assert not [each for options in listed.values() for each in options if each.startswith("_")]


def test_help_follows_the_defaults_list(cli, tmp_path):
    for name in ("study/first", "study/_part", "device/mine"):
        (file := tmp_path / f"own/{name}.yaml").parent.mkdir(parents=True, exist_ok=True)
        file.write_text("name: cpu")
    (tmp_path / "own/mine.yaml").write_text("defaults: [bench, {study: null}, _self_]")
    arguments = "bench", "--help", "--config-dir", "own"
    assert groups_in(cli(*arguments)) == {"device": ["auto", "cpu", "gpu", "mine"]}
    assert groups_in(cli(*arguments, "--config-name", "mine"))["study"] == ["first"]


@pytest.mark.parametrize("command", ["bench", "inspect", "predict", "report", "scale"])
@pytest.mark.parametrize("arguments", [["hydra/launcher=slurm"], ["-m", "hydra/launcher=joblib"]])
def test_a_launcher_that_would_be_ignored_is_refused(cli, tmp_path, command, arguments):
    run = cli(command, *arguments)
    assert run.code == 2
    assert f"Remove {arguments[-1]}." in run.err
    assert not list(tmp_path.glob("runs/*/*"))
