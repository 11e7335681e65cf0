import json
import subprocess
import sys
import time
from datetime import UTC, datetime

import pytest

from tensegra import InputError
from tensegra.runs import receipts
from tensegra.runs.receipts import Meter, attempt, read_attempts

MEGABYTE = 2**20


def last(folder):
    return json.loads((folder / "receipts.json").read_text())["attempts"][-1]


@pytest.mark.parametrize(
    ("raised", "reason", "error"),
    [
        (InputError("it diverged"), "failed", "it diverged"),
        (KeyError("loss"), "failed", "KeyError: 'loss'"),
        (KeyboardInterrupt(), "interrupted", None),
        (SystemExit(1), "interrupted", None),
    ],
)
def test_a_receipt_says_how_the_attempt_ended(tmp_path, raised, reason, error):
    with pytest.raises(type(raised)), attempt(tmp_path, Meter(), ["tensegra", "train"], "cpu"):
        raise raised
    receipt = last(tmp_path)
    assert (receipt["command"], receipt["exit"], receipt["error"]) == (["tensegra", "train"], reason, error)
    assert datetime.fromisoformat(receipt["start"]) <= datetime.now(UTC)


def test_figures_cover_descendants_and_are_the_jobs_own(tmp_path):
    script = f"import time\nheld = b'x' * {150 * MEGABYTE}\nwhile time.process_time() < 0.3: pass\nprint()\ninput()"
    meter = Meter()
    with (
        attempt(tmp_path, meter, [], "cpu"),
        subprocess.Popen([sys.executable, "-uSc", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child,
    ):
        child.stdout.readline()
        assert meter.read()["cpu_seconds"] >= 0.28
        child.communicate(b"\n")
    with attempt(tmp_path, Meter(), [], "cpu"):
        pass
    heavy, light = read_attempts(tmp_path)
    assert heavy["cpu_seconds"] >= 0.28 > light["cpu_seconds"]
    assert heavy["peak_memory_bytes"] - light["peak_memory_bytes"] > 100 * MEGABYTE


def test_a_running_attempts_figures_are_renewed(tmp_path, monkeypatch):
    monkeypatch.setattr(receipts, "SAMPLE_SECONDS", 0.001)
    with attempt(tmp_path, Meter(), [], "cpu"):
        first, deadline = last(tmp_path), time.monotonic() + 30
        while last(tmp_path) == first and time.monotonic() < deadline:
            time.sleep(0.01)
        assert last(tmp_path)["exit"] == "running"
        assert last(tmp_path)["wall_seconds"] > first["wall_seconds"]
    assert last(tmp_path)["exit"] == "finished"
