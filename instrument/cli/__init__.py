"""The `instrument` command. Its modules import workflows inside each command, to start quickly."""

from instrument.cli.app import main

__all__ = ["main"]
