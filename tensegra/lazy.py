"""Public names that are imported when first used, so that a package can offer them without loading torch."""

import sys
from collections.abc import Callable
from importlib import import_module


def on_first_use(package: str, **homes: str) -> tuple[Callable[[str], object], Callable[[], list[str]]]:
    """The package's `__getattr__` and `__dir__`. `homes` gives each name's module: within it, or in full."""

    def find(name: str) -> object:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        home = homes[name]
        return getattr(import_module(home if home.startswith("tensegra.") else f"{package}.{home}"), name)

    return find, lambda: sorted({*vars(sys.modules[package]), *homes})
