import shlex
from collections import namedtuple

import pytest

from tensegra.cli import main

Outcome = namedtuple("Outcome", "status out err")


@pytest.fixture
def tensegra(tmp_path, monkeypatch, capsys):
    """Runs a command line in an empty folder."""
    monkeypatch.chdir(tmp_path)
    return lambda line: Outcome(main(shlex.split(line)), *capsys.readouterr())
