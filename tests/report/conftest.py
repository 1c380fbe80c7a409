import copy
import json

import pytest
from running import small_fit

from tfbptt.core.records import digest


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
            node[key] = value
        record["identity"] = digest([record["config"], record["data"]])
        folder = tmp_path / "runs" / record["identity"]
        folder.mkdir(parents=True)
        (folder / "result.json").write_text(json.dumps(record))
        return folder

    return write
