"""Draws the characters that follow a prompt."""

import numpy as np

from tfbptt.core.errors import UserError
from tfbptt.core.streams import Stream
from tfbptt.data.text import UNKNOWN, composed, encode
from tfbptt.predictor.rollout import Rollout


def sample_text(
    rollout: Rollout, alphabet: str, prompt: str, steps: int, temperature: float, seed: int
) -> str:
    prompt = composed(prompt)
    if UNKNOWN not in alphabet and (strange := set(prompt) - set(alphabet)):
        raise UserError(f"The model has never seen {min(strange)!r}. Take it out of the prompt.")
    random, blank = Stream.SAMPLING.at(seed), np.empty((1, 0))
    rollout.advance(*encode(prompt, alphabet))
    text = []
    for _ in range(steps):
        # Each step is taken twice: once for its logits, and again with the drawn character as its
        # target. Unlike a free run, this also serves a model that has no feedback.
        before = rollout.copied_carry()
        logits = rollout.advance(blank, np.zeros((1, 1)))[0].double().numpy()
        if UNKNOWN in alphabet:
            logits[alphabet.index(UNKNOWN)] = -np.inf
        symbol = int((logits + temperature * random.gumbel(size=len(logits))).argmax())
        rollout.carry = before
        rollout.advance(blank, np.array([[symbol]], float))
        text.append(alphabet[symbol])
    return "".join(text)
