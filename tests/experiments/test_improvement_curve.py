import json
import shutil
from pathlib import Path

import pytest

from tensegra import InputError
from tensegra.experiments.improvement_curve import plot, read_curve

FINISHED = Path(__file__).parents[1] / "fixtures/0.1/finished"


def test_each_evaluated_checkpoint_is_measured_against_the_first(tmp_path):
    run = shutil.copytree(FINISHED, tmp_path / "run")
    identity = json.loads((run / "run.json").read_bytes())
    identity["config"]["init_from"] = "bootstrap"
    (run / "run.json").write_text(json.dumps(identity))
    points = [{"step": 0, "selection/utility": 1}, {"step": 1, "loss/a": 3}, {"step": 2, "selection/utility": 1.5}]
    (run / "curve.jsonl").write_text("".join(json.dumps(point) + "\n" for point in points))
    curve = read_curve(run)
    assert (curve.steps, curve.gain, curve.success, curve.selected) == ([0, 2], [0, 0.5], [1, 1], 2)
    plot(tmp_path / "curve.png", [curve])
    assert (tmp_path / "curve.png").read_bytes().startswith(b"\x89PNG")


def test_a_run_from_scratch_has_no_bootstrap():
    with pytest.raises(InputError, match="started from a checkpoint"):
        read_curve(FINISHED)
