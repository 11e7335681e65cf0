from importlib import import_module
from pathlib import Path

import pytest


@pytest.fixture
def own(monkeypatch):
    """The parts in `own_parts.py`, with that file in the working folder."""
    monkeypatch.chdir(Path(__file__).parent)
    monkeypatch.syspath_prepend(Path(__file__).parent)
    return import_module("own_parts")
