import pytest

from tensegra import InputError
from tensegra.runs.folder import claim
from tensegra.runs.identity import identity

RUN = identity("eval", {"seed": 0, "device": "cpu"}, {"checkpoint": "abc"})


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        (identity("eval", {"seed": 1}, {"checkpoint": "abc"}), "settings"),
        (identity("eval", {"seed": 0}, {"checkpoint": "xyz"}), "input files"),
        (identity("audit", {"seed": 0}, {"checkpoint": "abc"}), "command"),
        (RUN | {"source_hash": "0"}, "source code"),
    ],
)
def test_another_run_cannot_take_a_folder_even_an_unfinished_one(tmp_path, other, cause):
    with claim(tmp_path, RUN) as folder:
        folder.log(1, {"loss": 2.0})
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    with pytest.raises(InputError, match=f"another run.*{cause}"), claim(tmp_path, other):
        pass
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


def test_an_unfinished_run_starts_again_without_doubling_its_curve(tmp_path):
    for device in ("cpu", "cuda"):
        with claim(tmp_path, identity("eval", {"seed": 0, "device": device}, {})) as folder:
            folder.log(1, {"loss": 2.0})
    assert (tmp_path / "curve.jsonl").read_text() == '{"step": 1, "loss": 2.0}\n'


def test_a_folder_in_use_or_with_a_users_files_is_refused(tmp_path):
    with claim(tmp_path / "a", RUN), pytest.raises(InputError, match="in use"), claim(tmp_path / "a", RUN):
        pass
    with pytest.raises(InputError, match="other files"), claim(tmp_path, RUN):
        pass
    with pytest.raises(InputError, match="is a file"), claim(tmp_path / "a/run.json", RUN):
        pass
