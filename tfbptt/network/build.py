"""A model's network from its options: the built-in stack, or a user's own module."""

import torch

from tfbptt.core.errors import check_choice
from tfbptt.core.options import WIRINGS, HiddenState, ModuleOptions, OutputFeedback
from tfbptt.core.streams import Stream
from tfbptt.network.base import Network
from tfbptt.network.heads import HEADS
from tfbptt.network.own import OwnNetwork
from tfbptt.network.stacked import stack_network


def build_network(model: str, options: ModuleOptions) -> Network:
    """With the first weights of its seed."""
    check_choice("head", options.head, HEADS)
    feeds_back, has_state = (each in WIRINGS[model] for each in (OutputFeedback, HiddenState))
    with torch.random.fork_rng(devices=[]):
        first = int(Stream.INITIALISATION.at(options.seed).integers(2**63))
        torch.default_generator.manual_seed(first)
        make = OwnNetwork if options.network else stack_network
        network: Network = make(options, feeds_back, has_state)
    if options.float64:
        for each in (*network.double().parameters(), *network.buffers()):
            each.data = each.data.to(torch.cdouble) if each.is_complex() else each.data
    return network
