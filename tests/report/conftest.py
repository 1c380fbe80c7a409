import copy
import json

import pytest
from matplotlib.figure import Figure as Canvas
from running import small_fit

from tfbptt.core.records import digest
from tfbptt.report.render import lay_out
from tfbptt.report.runs.collect import collect
from tfbptt.report.runs.figures import figures_of
from tfbptt.report.runs.groups import sections


@pytest.fixture(scope="session")
def real_record(tmp_path_factory):
    return small_fit(tmp_path_factory.mktemp("run"))()


@pytest.fixture
def add(real_record, tmp_path):
    """Writes a real record again with some keys changed, given as `time__step_ms=2`."""

    def write(seed, **changes):
        record = copy.deepcopy(real_record)
        record["seed"] = record["config"]["seed"] = seed
        for path, value in changes.items():
            *parents, key = path.split("__")
            node = record
            for each in parents:
                node = node[each]
            node[key] = copy.deepcopy(value)
        record["identity"] = digest([record["config"], record["data"]])
        folder = tmp_path / "runs" / record["identity"]
        folder.mkdir(parents=True)
        (folder / "result.json").write_text(json.dumps(record))
        return folder

    return write


@pytest.fixture
def drawn(tmp_path):
    """Gives each figure's axes by their titles, and the captions. Nothing is saved."""

    def draw(*names, labels=None):
        [section] = sections(collect([tmp_path]).runs, labels)
        found, captions = {}, {}
        for figure in (each for each in figures_of(section) if each.name in names or not names):
            drawing = lay_out(figure)
            drawing.draw(canvas := Canvas(figsize=(drawing.width, drawing.height), dpi=72))
            found[figure.name] = {axes.get_title(): axes for axes in canvas.axes}
            captions[figure.name] = figure.caption
        return found, captions

    return draw
