import csv
import json
from statistics import fmean

import pytest

from tensegra.cli import main


def headroom(out, *arguments):
    assert main(["headroom", *arguments, f"out={out}"]) == 0
    return json.loads((out / "summary.json").read_text())


def test_go_where_no_rule_is_optimal(tmp_path, capsys):
    summary = headroom(
        tmp_path, "env=probe", "env.queries=[3]", "env.factors=[none,S]", "episodes=400", "agent=escalate"
    )
    mean = {name: figure["mean"] for name, figure in summary["metrics"].items()}
    assert summary["verdict"] == "go"
    assert "Verdict: go" in capsys.readouterr().out
    assert mean["utility/best_simple"] < mean["utility/selector"] < mean["utility/oracle"] < mean["utility/ceiling"]
    assert mean["residual_regret"] == pytest.approx(mean["utility/oracle"] - mean["utility/escalate"])

    with (tmp_path / "episodes.csv").open() as file:
        rows = {(row["condition"], int(row["episode"])): row for row in csv.DictReader(file)}

    def chosen(chooser, episode):
        return float(rows[summary["policies"][int(rows[chooser, episode]["choice"])], episode]["utility"])

    gain = fmean(chosen("selector", episode) - chosen("best_simple", episode) for episode in range(400))
    assert (mean["headroom"], mean["headroom_share"]) == pytest.approx((gain, gain / 300))


def test_stop_where_one_rule_is_optimal(tmp_path):
    summary = headroom(tmp_path, "env=probe_no_headroom", "env.queries=[1,2]", "episodes=100")
    assert (summary["verdict"], summary["best_simple"]) == ("stop", "always_large")
    assert summary["metrics"]["gain/oracle"]["high"] == pytest.approx(0, abs=1e-3)
    assert "residual_regret" not in summary["metrics"]


def test_a_checkpoint_brings_its_environment_and_gets_a_residual_regret(tmp_path):
    small = ["env=probe", "env.queries=[1]", "env.factors=[none]", "trainer.steps=1", "trainer.select_episodes=4"]
    assert main(["train", *small, "trainer.episodes=4", "episodes=4", f"out={tmp_path / 'run'}"]) == 0
    summary = headroom(tmp_path / "headroom", f"checkpoint={tmp_path / 'run' / 'checkpoint'}", "episodes=50")
    assert (summary["reference"], summary["success_reward"]) == ("oracle", 100)
    assert summary["metrics"]["residual_regret"]["low"] > 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["env=program"], "ProgramEnv offers no simple policies"),
        (["env=probe", "episodes=10"], "got 10"),
        ([], "give env=NAME"),
    ],
)
def test_a_mistake_is_one_line_and_leaves_no_folder(tmp_path, capsys, arguments, message):
    assert main(["headroom", *arguments, f"out={tmp_path / 'out'}"]) == 1
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()
