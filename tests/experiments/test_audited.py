"""A study that audits every seed's checkpoint, on two sets of episodes."""

import csv
import json
import shutil

import numpy as np
import pytest

from tensegra.cli import main
from tensegra.experiments import analyse

PROTOCOL = """\
format: 1
question: Does it use its returns?
seeds: [0, 1]
settings: [env=program, "env.operations=[1,2]", agent.width=12, env.max_steps=8, trainer.steps=0,
           trainer.select_episodes=2]
arms:
  net: {}
splits:
  first: {audit: returns, episodes: 4, settings: [halting=fixed, halting.max_total_steps=6]}
  fresh: {audit: returns, episodes: 4, settings: [halting=fixed, halting.max_total_steps=6], evaluation_seed: 9}
endpoints:
  declared: {split: first, metric: effect/drop}
  recorded: {split: fresh, metric: microsteps/drop, minus: executed/intact}
  absent: {split: fresh, metric: effect/nothing}
"""


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    folder = tmp_path_factory.mktemp("audited")
    (folder / "p.yaml").write_text(PROTOCOL)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(analyse, "draw", lambda *_: None)
        assert main(["study", f"study={folder / 'p.yaml'}", f"out={folder / 'out'}"]) == 0
    return folder / "out"


def test_an_endpoint_is_an_audits_figure_or_its_columns(out):
    def mean(seed, condition, name):
        rows = csv.DictReader((out / f"audit/net/fresh/seed{seed}/episodes.csv").read_text().splitlines())
        return np.mean([float(row[name]) for row in rows if (row["condition"], row["seed"]) == (condition, "9")])

    summary, *audits = (
        json.loads((out / folder / "summary.json").read_bytes())
        for folder in (".", "audit/net/first/seed0", "audit/net/first/seed1")
    )
    found = {name: endpoint["arms"]["net"] for name, endpoint in summary["endpoints"].items()}
    assert found["declared"]["per_seed"] == [audit["metrics"]["effect/drop"]["mean"] for audit in audits]
    expected = [mean(seed, "drop", "microsteps") - mean(seed, "intact", "executed") for seed in (0, 1)]
    assert found["recorded"]["per_seed"] == pytest.approx(expected)
    assert all(expected)
    assert "effect/nothing on fresh: the audit reports no such figure or column (net)." in summary["notes"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('env=program, "env.operations=[1,2]", agent.width=12', "env=probe, agent=gru", "returns audit does not apply"),
        ("first: {audit: returns", "first: {audit: retruns", "retruns"),
        ("settings: [halting", "settings: [+audit.depth=2, halting", "has no option"),
        ("settings: [halting", "settings: [audit=all, halting", "use a split's audit key"),
    ],
)
def test_an_audit_that_cannot_run_is_refused_before_any_training(tmp_path, capsys, old, new, message):
    (tmp_path / "p.yaml").write_text(PROTOCOL.replace(old, new))
    assert main(["study", f"study={tmp_path / 'p.yaml'}", f"out={tmp_path / 'out'}"]) == 1
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_the_out_verifies_until_an_audits_record_changes(out, tmp_path, capsys):
    copy = shutil.copytree(out, tmp_path / "copy")
    assert main(["verify", str(copy)]) == 0
    header, *rows = csv.reader((path := copy / "audit/net/fresh/seed1/episodes.csv").read_text().splitlines())
    changed = next(row for row in rows if row[0] == "drop")
    changed[header.index("microsteps")] = changed[header.index("success")] = "7"
    path.write_text("".join(",".join(row) + "\n" for row in (header, *rows)))
    assert main(["verify", str(copy)]) == 1
    printed = capsys.readouterr().out
    assert "effect/drop of audit/net/fresh/seed1: mean is" in printed
    assert "microsteps/drop of audit/net/fresh/seed1: is not what the run folder recorded" in printed
