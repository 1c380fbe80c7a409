"""Measurements of a plain callable, taken outside the Trainer."""
