"""The one dataset layer."""
