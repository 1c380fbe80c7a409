"""Fit, resume and load."""
