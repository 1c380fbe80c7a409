"""What earlier releases stored, in today's form. No other module knows of an older form.

To add an option, list it here with the value that gives the old behaviour, whatever its default.
To move a class that configs name, list its old path.
"""

from typing import Any

from tfbptt.core.records import Record

_MOVED = {"tfbptt.soap.SOAP": "tfbptt.optim.soap.SOAP"}
# The keys that a fit has gained, each with the value that the runs from before it had.
_ADDED: Record = {"condition": False, "forced_first": 0.0, "window": 0}
# The same for data sets, by their class.
_ADDED_TO_DATA: dict[str, Record] = {
    "tfbptt.data.table.Table": {"test_continues": None, "scale": None, "logarithm": None},
}


def _renamed(value: Any, paths: dict[str, str]) -> Any:
    if not isinstance(value, dict):
        return value
    return {
        key: paths.get(str(each), each) if key == "_target_" else _renamed(each, paths)
        for key, each in value.items()
    }


def moved(keys: Record) -> Record:
    """With each class at its present path."""
    return dict(_renamed(keys, _MOVED))


def migrated_config(config: Record) -> Record:
    """A fit's stored config, as this version writes it for the same run."""
    config = moved(config)
    if isinstance(data := config.get("data"), dict):
        config["data"] = _ADDED_TO_DATA.get(str(data.get("_target_")), {}) | data
    return _ADDED | config if "steps" in config else config  # a baseline has no such keys


def as_first_released(keys: Record) -> Record:
    """A fit's keys, or its data's, in the oldest form that means the same run.

    An identity is the hash of this form, so that it stays the same from release to release.
    """
    added = _ADDED_TO_DATA.get(keys["_target_"], {}) if "_target_" in keys else _ADDED
    kept = {key: each for key, each in keys.items() if key not in added or each != added[key]}
    return dict(_renamed(kept, {new: old for old, new in _MOVED.items()}))
