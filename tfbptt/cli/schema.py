"""To be deleted once tests/project imports these from tfbptt.commands.config."""

from tfbptt.commands.config import register_configs, resolved

__all__ = ["register_configs", "resolved"]
