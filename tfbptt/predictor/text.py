"""Draws the characters that follow a prompt."""

import numpy as np
import torch

from tfbptt.core.batch import Carry
from tfbptt.core.errors import UserError
from tfbptt.core.streams import Stream
from tfbptt.data.text import UNKNOWN, composed, encode
from tfbptt.predictor.rollout import Rollout


@torch.no_grad()
def sample_text(
    rollout: Rollout, alphabet: str, prompt: str, steps: int, temperature: float, seed: int
) -> str:
    """By forced steps. Unlike a free run, they also serve a model that has no feedback."""
    prompt = composed(prompt)
    if UNKNOWN not in alphabet and (strange := set(prompt) - set(alphabet)):
        raise UserError(f"The model has never seen {min(strange)!r}. Take it out of the prompt.")
    rollout.advance(*encode(prompt, alphabet))
    model, carry, random = rollout.model, rollout.carry, Stream.SAMPLING.at(seed)
    no_inputs, first_symbol = torch.empty(1, 1, 0), torch.zeros(1, 1, 1)
    text = []
    for _ in range(steps):
        # A step's logits never depend on its own target, so any symbol can stand in for that.
        o, after = model.forced(no_inputs, first_symbol, carry)
        logits = o.numpy()[0, 0].astype(float)
        if UNKNOWN in alphabet:
            logits[alphabet.index(UNKNOWN)] = -np.inf
        symbol = int((logits + temperature * random.gumbel(size=len(logits))).argmax())
        if isinstance(after, Carry):  # a network holds the stand-in only as its newest lag
            carry = after
            carry.past_y.numpy()[0, :1, : len(alphabet)] = np.arange(len(alphabet)) == symbol
        else:  # a baseline takes the step again
            _, carry = model.forced(no_inputs, first_symbol + symbol, carry)
        text.append(alphabet[symbol])
    return "".join(text)
