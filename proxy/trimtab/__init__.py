"""A streaming proxy that lowers an agent's model bill and guards the context window."""

__version__ = "0.1.0"
