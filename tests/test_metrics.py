"""What an environment declares of its metrics decides every figure, and is read from the run afterwards."""

import csv
import json

import pytest
from scipy import stats

from tensegra import InputError
from tensegra.analysis import summarise
from tensegra.cli import main
from tensegra.envs.workflow import WorkflowEnv
from tensegra.experiments import analyse
from tensegra.metrics import MetricKinds, kinds_of

ENV = ["env=workflow", "env.foreign=0.5", "env.steps=[3,6]", "env.depth=[1,2]", "agent=reuse_by_key"]
OWN = {"won": "success", "miss_rate": "invalid_reuse", "shots": "reuses"}


@pytest.fixture
def renamed(monkeypatch):
    """The workflow's metrics, under names that only its declaration explains."""
    metrics = WorkflowEnv.metrics
    monkeypatch.setattr(WorkflowEnv, "metrics", lambda *given: {n: metrics(*given)[old] for n, old in OWN.items()})
    monkeypatch.setattr(WorkflowEnv, "metric_kinds", MetricKinds(["won"], {"miss_rate": "shots"}, ["miss_rate"]))


def by_hand(run):
    with (run / "episodes.csv").open() as file:
        rows = [{name: float(row[name] or 0) for name in OWN} for row in csv.DictReader(file)]
    wilson = stats.binomtest(int(sum(row["won"] for row in rows)), len(rows)).proportion_ci(method="wilson")
    return wilson, sum(row["miss_rate"] * row["shots"] for row in rows) / sum(row["shots"] for row in rows)


def test_a_run_keeps_the_declared_kinds_and_is_read_without_its_environment(renamed, tmp_path, monkeypatch, capsys):
    assert main(["eval", *ENV, "episodes=30", f"out={tmp_path}"]) == 0
    monkeypatch.undo()
    summary, (wilson, share) = json.loads((tmp_path / "summary.json").read_bytes()), by_hand(tmp_path)
    assert (summary["metrics"]["won"]["low"], summary["metrics"]["won"]["high"]) == pytest.approx(wilson)
    assert 0 < summary["metrics"]["miss_rate"]["mean"] == pytest.approx(share)
    assert summary["format"] == 2
    capsys.readouterr()
    for verb in (["verify"], ["status"], ["report", "--episodes=0"]):
        assert main([*verb, str(tmp_path)]) == 0
    printed = capsys.readouterr().out
    assert f"miss_rate {share:.4g}" in printed
    assert f"Mean miss rate is {share:.4g}" in printed

    del summary["kinds"]
    (tmp_path / "summary.json").write_text(json.dumps(summary))
    assert main(["verify", str(tmp_path)]) == 1


def test_a_study_pools_what_is_declared_as_pooled(renamed, tmp_path, monkeypatch):
    monkeypatch.setattr(analyse, "draw", lambda *_: None)
    protocol = {"format": 1, "question": "?", "seeds": [0], "settings": ENV, "arms": {"a": {}}}
    protocol |= {"splits": {"s": {"episodes": 30}}, "endpoints": {"e": {"split": "s", "metric": "miss_rate"}}}
    (tmp_path / "p.yaml").write_text(json.dumps(protocol))
    out = tmp_path / "out"
    assert main(["study", f"study={tmp_path / 'p.yaml'}", f"out={out}"]) == 0
    figure = json.loads((out / "summary.json").read_bytes())["metrics"]["e/a"]
    assert figure["mean"] == pytest.approx(by_hand(out / "eval/a/s/seed0")[1], rel=1e-5)
    assert main(["verify", str(out)]) == 0


def test_a_name_alone_means_nothing():
    metrics = {"exact": [1, 1], "invalid_reuse": [1, 0], "reuses": [1, 9]}
    figures = summarise(metrics, kinds_of(object()))
    assert (figures["exact"].low, figures["invalid_reuse"].mean) == (1, 0.5)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: MetricKinds(rates="won"), "must be lists"),
        (lambda: MetricKinds(pooled=["miss_rate"]), "must map each share"),
        (lambda: kinds_of(type("Own", (), {"metric_kinds": {"rates": ["won"]}})()), "Own.metric_kinds must be"),
        (lambda: summarise({"miss_rate": [1]}, MetricKinds(pooled={"miss_rate": "shot"})), "pooled over 'shot'"),
    ],
)
def test_a_wrong_declaration_is_named(mistake, message):
    with pytest.raises(InputError, match=message):
        mistake()
