"""An audit and a study, like an evaluation, give no held-out figure for examples that a checkpoint was trained on."""

import json
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch

from tensegra import InputError
from tensegra.audits import TrajectoryAudit
from tensegra.cli import main
from tensegra.envs.probe import ProbeConfig, ProbeEnv
from tensegra.experiments import analyse
from tensegra.registry import Kind, register
from tensegra.rollout import Episodes, Split
from tensegra.runs import Subject, load_checkpoint, run_audit

QUICK = ["trainer.steps=1", "trainer.episodes=2", "trainer.select_episodes=2", "device=cpu"]
EXAMPLE = Path(__file__).parents[2] / "examples/dynamics"


@dataclass(frozen=True)
class RowsConfig(ProbeConfig):
    trained: int = 8


class Rows(ProbeEnv):
    """Ten examples, of which the first `trained` are for training."""

    def __init__(self, config: RowsConfig | None = None):
        super().__init__(config or RowsConfig())

    def fingerprints(self, split):
        training, held_out = torch.arange(1, 11)[:, None].tensor_split([self.config.trained])
        return held_out if split == Split.HELD_OUT else training


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_an_audit_refuses_training_examples(own_registry, capsys):
    register(Kind.ENVIRONMENT, Rows, name="rows")
    train = ["train", "env=probe", "env.name=rows", "env.queries=[1]", "agent=gru", *QUICK]
    assert main([*train, "episodes=2", "out=run"]) == 0
    audit = ["audit", "audit=trajectory", "checkpoint=run", "episodes=2"]
    assert main([*audit, "out=fair"]) == 0
    assert main([*audit, "+env.trained=5", "out=unfair"]) == 1
    assert "at least 3 of the 5 held-out examples are not held out" in capsys.readouterr().err
    assert not Path("unfair").exists()
    subject = Subject(Rows(RowsConfig(trained=5)), load_checkpoint("run").agent(), Episodes.range(2))
    with pytest.raises(InputError, match="at least 3 of the 5"):
        run_audit(TrajectoryAudit(), subject)


def test_a_study_gives_no_figure_for_a_split_that_holds_training_rows(capsys, monkeypatch):
    monkeypatch.setattr(analyse, "draw", lambda *_: None)
    files = [f"env.{name}={EXAMPLE / name}.csv" for name in ("edges", "series")]
    protocol = {
        **{"format": 1, "question": "How large is the error?", "seeds": [0]},
        "settings": ["env=dynamics", "agent=forecaster", *files, *QUICK[:-1]],
        "arms": {"trained": {}},
        "splits": {"fair": {"episodes": 4}, "unfair": {"episodes": 4, "settings": ["env.shares=[0.2,0.5]"]}},
        "endpoints": {split: {"split": split, "metric": "mse"} for split in ("fair", "unfair")},
    }
    Path("protocol.yaml").write_text(json.dumps(protocol))
    assert main(["study", "study=protocol.yaml", "out=study"]) == 1
    assert "at least 90 of the 150 held-out examples are not held out" in "".join(capsys.readouterr())
    assert [file.parts[3] for file in Path("study").glob("eval/*/*/*/summary.json")] == ["fair"]
    assert not Path("study/summary.json").exists()
