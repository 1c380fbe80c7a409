"""A user's own network in a comparison: the models that it fits, and what no trial may vary."""

import inspect
from typing import NamedTuple

import torch

from tfbptt.comparison.arm_settings import arm_settings
from tfbptt.comparison.plan import Plan
from tfbptt.core.errors import UserError
from tfbptt.core.machine import pick_device
from tfbptt.core.options import STACK_ONLY, WIRINGS
from tfbptt.data.windows import Windows
from tfbptt.network.own import OwnNetwork
from tfbptt.training.build import check_on, checked_network, windows_for
from tfbptt.training.settings import Settings
from tfbptt.training.subjects import SUBJECTS


class Lineup(NamedTuple):
    arms: list[str]
    foldable: bool = True  # whether every network's free runs can be scored as one batch
    notes: tuple[str, ...] = ()


def own_lineup(base: Settings, plan: Plan, data: Windows) -> Lineup:
    """The arms that the network fits. It also stops the plan tuning what the network lacks."""
    # A launcher may send the runs to another machine's GPU, while this machine has none.
    device = pick_device("cpu" if base.device.name == "cpu" else "auto")
    data = windows_for(data.source, base, data.dataset)
    settings = {name: arm_settings(base, name, data) for name in WIRINGS}
    fitting, faults = {}, {}
    for name, each in settings.items():
        try:
            fitting[name] = _called_once(each, data, device)
        except UserError as error:
            faults[name] = str(error)
    if not (fitting or plan.arms):
        causes = {cause: name for name, cause in faults.items()}
        listed = (f"\nAs {name}: {cause}" for cause, name in causes.items())
        raise UserError(
            f"model.network fits no model.{''.join(listed)}"
            if len(causes) > 1
            else faults["hybrid"]
        )
    arms = plan.arm_names(data.dataset.protocol.metric, fitting)
    for name in dict.fromkeys(each.partition("+")[0] for each in arms):
        check_on(device, settings[name], data)  # refuses a leak, and a named arm that does not fit
    # All models that it fits count, so that adding an arm later changes no other arm's origins.
    foldable = all(each.foldable for each in fitting.values())
    plan.rule_out(_unvaried(base, next(iter(fitting.values())), foldable))
    notes = []
    if faults and not plan.arms:
        notes.append(
            f"The network fits {' and '.join(fitting)} alone, so a question that needs another "
            "model is not asked."
        )
        # The two models with a state call a module alike, so a misfit of one needs its cause.
        if len(misfits := [name for name in faults if name != "output_recurrent"]) == 1:
            notes.append(f"{misfits[0]} is left out. {faults[misfits[0]]}")
    return Lineup(arms, foldable, tuple(notes))


def _called_once(settings: Settings, data: Windows, device: torch.device) -> OwnNetwork:
    """It fails only where the module does not fit the model. It does not look for a leak."""
    network = checked_network(settings, data).to(device)
    assert isinstance(network, OwnNetwork)
    with network.evaluating(), torch.no_grad():
        network.call(network.like.new_zeros(2, 3, network.reads), None)
    return network


def _unvaried(base: Settings, network: OwnNetwork, foldable: bool) -> dict[str, str]:
    """The subjects that no trial can change in this network, each with the reason."""
    given = inspect.signature(type(network.module)).parameters.keys() - base.model["network"].keys()
    found = dict.fromkeys(SUBJECTS.keys() & STACK_ONLY, "is a key of the built-in network")
    if "reads" not in given:
        found["lags"] = f"needs a constructor that is given `reads`, and {network.title}'s is not"
    if not (foldable and given >= {"reads", "outputs"}):
        found["per_target"] = (
            "needs a constructor that is given `reads` and `outputs`, and a state of fixed size"
        )
    return found
