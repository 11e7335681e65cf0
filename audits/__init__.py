"""Causal audits: each replaces what crosses a site, lets the closed loop run on, and measures what changes.

Every installed audit, a plug-in's too, can be imported from here by the name of its class. It is loaded through its
entry point when it is first used, so that `verify` does not load torch.
"""

from importlib.metadata import entry_points
from typing import Any

# Ours come last, so that a plug-in's class of the same name cannot take their place.
_ENTRIES = sorted(entry_points(group="tensegra.audits"), key=lambda entry: entry.module.startswith("tensegra."))
_INSTALLED = {entry.attr: entry for entry in _ENTRIES}
__all__ = sorted(name for name in _INSTALLED if name and name.isidentifier())


def __getattr__(name: str) -> Any:
    if name not in _INSTALLED:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return _INSTALLED[name].load()


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
