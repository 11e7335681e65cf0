import json
import resource
import subprocess
import sys
from contextlib import contextmanager

import pytest

from tensegra import InputError
from tensegra.runs.files import write_atomically
from tensegra.runs.folder import claim
from tensegra.runs.identity import identity
from tensegra.runs.receipts import Meter, attempt

CONFIG = {"seed": 0, "device": "cpu", "env": {"edges": "roads.csv"}}
RUN = identity("eval", CONFIG, {"env.edges": "abc"})
EDITED = RUN | {
    "source_hash": "0",
    "source": RUN["source"] | {"files": RUN["source"]["files"] | {"tensegra/errors.py": "0"}},
}


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


@contextmanager
def files_of_at_most(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        (identity("eval", CONFIG | {"seed": 1}, {"env.edges": "abc"}), "seed is 0 there and 1 here"),
        (identity("eval", CONFIG, {"env.edges": "xyz"}), 'input files have changed since: env.edges="roads.csv"'),
        (identity("audit", CONFIG, {"env.edges": "abc"}), "its command is `tensegra eval`"),
        (EDITED, "source code has changed since: tensegra/errors.py"),
        (RUN | {"source": RUN["source"] | {"plugins": {"mine/agent.py": "0"}}}, "changed since: mine/agent.py"),
    ],
)
def test_another_run_cannot_take_a_folder_even_an_unfinished_one(tmp_path, other, cause):
    with claim(tmp_path, RUN) as folder:
        folder.log(1, {"loss": 2.0})
    before = contents(tmp_path)
    with pytest.raises(InputError, match=f"another run.*{cause}"), claim(tmp_path, other):
        pass
    assert contents(tmp_path) == before


def test_each_attempt_writes_the_curve_from_its_start(tmp_path):
    for device in ("cpu", "cuda"):
        with claim(tmp_path, identity("eval", {"seed": 0, "device": device}, {})) as folder:
            folder.log(1, {"loss": 2.0})
    assert (tmp_path / "curve.jsonl").read_text() == '{"step": 1, "loss": 2.0}\n'


def test_a_failure_that_left_no_result_lets_the_corrected_code_in_and_keeps_its_receipt(tmp_path):
    with pytest.raises(ZeroDivisionError), claim(tmp_path, RUN), attempt(tmp_path, Meter(), ["first"], "cpu"):
        _ = 1 / 0
    with claim(tmp_path, EDITED) as folder, attempt(tmp_path, Meter(), ["second"], "cpu"):
        assert folder.identity()["source_hash"] == "0"
    attempts = json.loads((tmp_path / "receipts.json").read_text())["attempts"]
    assert [(one["command"], one["exit"]) for one in attempts] == [(["first"], "failed"), (["second"], "finished")]


def test_a_folder_in_use_or_with_a_users_files_is_refused(tmp_path):
    with claim(tmp_path / "a", RUN), pytest.raises(InputError, match="in use"), claim(tmp_path / "a", RUN):
        pass
    with pytest.raises(InputError, match="other files"), claim(tmp_path, RUN):
        pass
    with pytest.raises(InputError, match="is a file"), claim(tmp_path / "a/run.json", RUN):
        pass


def test_a_write_with_no_room_names_the_file_and_keeps_the_old_one(tmp_path):
    write_atomically(tmp_path / "weights", b"good")
    with pytest.raises(OSError, match=r"cannot write .*weights: File too large.*make room"), files_of_at_most(100):
        write_atomically(tmp_path / "weights", bytes(101))
    assert contents(tmp_path) == {"weights": b"good"}


def test_a_curve_with_no_room_keeps_whole_lines(tmp_path):
    with claim(tmp_path, RUN) as folder:
        folder.log(1, {"loss": 2.0})
        with pytest.raises(OSError, match=r"cannot write .*curve\.jsonl"), files_of_at_most(30):
            folder.log(2, {"loss": 1.0})
    assert (tmp_path / "curve.jsonl").read_text() == '{"step": 1, "loss": 2.0}\n'


def test_reading_runs_loads_neither_torch_nor_wandb():
    script = """
import sys
from tensegra.runs import folder, identity, logger
identity.identity("eval", {}, {})
assert not {"torch", "wandb"} & sys.modules.keys()
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
