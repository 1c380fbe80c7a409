"""The part of `COMMAND --help` that Hydra gets wrong: it would list every group in conf/."""

from collections.abc import Collection, Iterable

from hydra.core.global_hydra import GlobalHydra
from omegaconf import OmegaConf


def choosable(options: Iterable[str]) -> list[str]:
    """A file whose name starts with _ is only a part of others."""
    return sorted(each for each in options if not each.startswith("_"))


def register_groups(fixed: Collection[str]) -> None:
    """`${groups:CHOICES}` lists the groups of a command's defaults list, less the `fixed`."""

    def groups(choices: Iterable[str]) -> str:
        loader = GlobalHydra.instance().config_loader()
        lines = [
            f"  {key}: {', '.join(options)}\n"
            for key in sorted(choices)
            if not key.startswith("hydra/")
            and key not in fixed
            and (options := choosable(loader.get_group_options(key.partition("@")[0])))
        ]
        text = f"Choose from a group with GROUP=OPTION:\n\n{''.join(lines)}\n" if lines else ""
        return text.replace("$", "$$")  # Hydra reads it as a template

    OmegaConf.register_new_resolver("groups", groups, replace=True)
