"""From a composed config to typed values. The dataclasses that do the work are the schema."""

import dataclasses
from collections.abc import Mapping
from typing import Any, TypeVar, cast

from hydra.core.config_store import ConfigStore
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

import tfbptt.data
from tfbptt.core.classes import locate
from tfbptt.core.errors import UserError, suggestion
from tfbptt.core.records import Record
from tfbptt.data.source import Source
from tfbptt.forcing import Forcing
from tfbptt.training.settings import Settings

Schema = TypeVar("Schema")


@dataclasses.dataclass
class _Model:
    """The types of the model's keys. Which of them a model has is its YAML file's business."""

    name: str = ""
    width: int = 0
    depth: int = 0
    cell: str = ""
    gate_bias: float = 0.0
    output_lags: int = 0
    input_lags: int = 0
    difference: int = 0
    skip: bool = False
    per_target: bool = False
    dropout: float = 0.0
    input_dropout: float = 0.0
    recurrent_dropout: float = 0.0
    input_noise: float = 0.0
    feedback: str = ""


@dataclasses.dataclass
class _Backprop:
    name: str = ""
    window: int | None = None


def is_an_options_key(key: str) -> bool:
    """Whether some model, forcing rule or way to backpropagate has it, though not all do."""
    group, _, name = key.partition(".")
    schema = {"model": _Model, "forcing": Forcing, "backprop": _Backprop}.get(group)
    return schema is not None and name in {each.name for each in dataclasses.fields(schema)}


def register_sources() -> None:
    """Put each source's keys and defaults at `/source/CLASS`, where conf/data/ takes them from."""
    for name in tfbptt.data.__all__:
        kind = getattr(tfbptt.data, name)
        if issubclass(kind, Source):
            keys = OmegaConf.to_container(OmegaConf.structured(kind))
            node = {"_target_": f"tfbptt.data.{name}", **cast(Record, keys)}
            ConfigStore.instance().store(group="source", name=name, node=node)


def resolved(config: DictConfig) -> Record:
    try:
        return cast(Record, OmegaConf.to_container(config, resolve=True, throw_on_missing=True))
    except OmegaConfBaseException as error:
        raise UserError(f"{error.full_key} has no value: {_first_line(error)}. Set it.") from None


def _first_line(error: Exception) -> str:
    return str(error).splitlines()[0]


def _escaped(value: Any) -> Any:
    """What is resolved is text, even where it looks like an interpolation."""
    if isinstance(value, Mapping):
        return {key: _escaped(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_escaped(each) for each in value]
    return value.replace("${", "\\${") if isinstance(value, str) else value


def typed(schema: type[Schema], values: Any, prefix: str = "") -> Schema:
    """Build the dataclass. Unlike Hydra's own check, this also sees keys added with `+`."""
    if not isinstance(values, Mapping):
        raise UserError(f"{prefix[:-1]}={values} must be a group of keys. Remove it, or set those.")
    known = [each.name for each in dataclasses.fields(cast(Any, schema))]
    for key in values:
        if key not in known:
            close = suggestion(f"{prefix}{key}", [prefix + each for each in known])
            raise UserError(f"{prefix}{key} is no key.{close} --help lists the keys.")
    node = OmegaConf.structured(schema)
    OmegaConf.set_readonly(node, False)
    for key, value in values.items():
        try:
            node.merge_with({key: _escaped(value)})
        except (OmegaConfBaseException, TypeError) as error:
            where = getattr(error, "full_key", None) or key
            raise UserError(
                f"{prefix}{where} has a value that does not fit: {_first_line(error)}. "
                "--help shows the keys with their defaults."
            ) from None
    return cast(Schema, OmegaConf.to_object(node))


def _checked(schema: type[Any], values: Record, prefix: str) -> Record:
    built = typed(schema, values, prefix)
    return {key: getattr(built, key) for key in values}


def source_from(data: Record) -> Source:
    keys = {key: value for key, value in data.items() if key not in ("_target_", "suggested")}
    return typed(locate("data._target_", data.get("_target_"), Source), keys, "data.")


def settings_from(keys: Record) -> Settings:
    settings = typed(Settings, keys)
    settings.model = _checked(_Model, settings.model, "model.")
    settings.forcing = _checked(Forcing, settings.forcing, "forcing.")
    settings.backprop = _checked(_Backprop, settings.backprop, "backprop.")
    return settings
