"""The `tensegra` command. Verbs are entry points, loaded only when called, so that `--help` never imports torch."""

from tensegra.cli.main import main

__all__ = ["main"]
