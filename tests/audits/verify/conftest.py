import gzip
from types import SimpleNamespace

import pytest

from tensegra.audits.verify.command import command


@pytest.fixture
def verify(capsys):
    """The exit status, the output, and the names that it blames."""

    def verify(*folders):
        capsys.readouterr()
        status = command([*map(str, folders), "--all"])
        text = capsys.readouterr().out
        blamed = {line.strip().partition(": ")[0] for line in text.splitlines() if line.startswith("  ")}
        return SimpleNamespace(status=status, text=text, blamed=blamed)

    return verify


@pytest.fixture
def edit():
    """Change a file's text, compressed or not, by a function."""

    def edit(path, change):
        opener = gzip.open if path.suffix == ".gz" else open
        with opener(path, "rt", encoding="utf-8") as file:
            before = file.read()
        after = change(before)
        assert after != before
        with opener(path, "wt", encoding="utf-8", newline="") as file:
            file.write(after)

    return edit
