"""A gain lies the way that its metric is declared to be better, and is never guessed."""

import json
from pathlib import Path

import pytest

from tensegra import InputError
from tensegra.cli import main
from tensegra.envs.dynamics import DynamicsTask
from tensegra.experiments import analyse
from tensegra.experiments.planning import plan
from tensegra.experiments.protocol import validate
from tensegra.metrics import declared_by

EXAMPLE = Path(__file__).parents[2] / "examples/dynamics"
FORECAST = ["env=dynamics", "agent=forecaster", f"env.edges={EXAMPLE}/edges.csv", f"env.series={EXAMPLE}/series.csv"]
PROGRAM = ["env=program", "env.operations=[1,2]", "env.max_steps=4", "agent.width=12"]


def protocol(endpoint, settings=FORECAST, **split):
    return {
        **{"format": 1, "question": "Is the untrained one better?", "seeds": [0, 1]},
        "settings": [*settings, "trainer.steps=6", "trainer.select_every=6"],
        "arms": {"trained": {}, "untrained": {"settings": ["trainer.steps=0"]}},
        "splits": {"test": split},
        "endpoints": {"e": {"split": "test", **endpoint}},
        "contrasts": {"helps": {"endpoint": "e", "arm": "untrained", "baseline": "trained", "above": 0}},
    }


def settled(*arguments, **split):
    return plan(validate(protocol(*arguments, **split), "test"), Path()).protocol.endpoints["e"].better


def test_the_arm_with_more_error_loses_on_the_windows_that_the_file_has(tmp_path, monkeypatch):
    monkeypatch.setattr(analyse, "draw", lambda *_: None)
    (tmp_path / "p.yaml").write_text(json.dumps(protocol({"metric": "mse"}, episodes=100)))
    out = tmp_path / "out"
    assert main(["study", f"study={tmp_path / 'p.yaml'}", f"out={out}"]) == 0
    study, run = (json.loads((out / f / "summary.json").read_bytes()) for f in (".", "eval/trained/test/seed0"))
    contrast = study["contrasts"]["helps/trained"]
    assert (contrast["met"], contrast["gain"]["mean"] < 0, contrast["gain"]["n"]) == (False, True, 56)
    assert (run["directions"], run["examples"]) == ({"mse": "lower", "utility": "higher"}, 56)
    assert main(["verify", str(out)]) == 0


@pytest.mark.parametrize(
    ("endpoint", "audit", "better"),
    [
        ({"metric": "flops"}, None, "lower"),
        ({"metric": "executed", "better": "lower"}, None, "lower"),
        ({"metric": "commits", "minus": "executed"}, None, "lower"),
        ({"metric": "success/drop", "minus": "success/intact", "better": "lower"}, "returns", "lower"),
        ({"metric": "rejected/drop"}, "returns", "lower"),
        ({"metric": "persistence"}, "trajectory", "lower"),
    ],
)
def test_a_direction_comes_from_the_loop_the_environment_the_audit_or_else_the_protocol(endpoint, audit, better):
    assert settled(endpoint, PROGRAM, audit=audit) == better


@pytest.mark.parametrize(
    ("endpoint", "settings", "audit", "message"),
    [
        ({"metric": "strength/excitatory"}, FORECAST, None, "contrasts.helps: nothing declares"),
        ({"metric": "effect/drop"}, PROGRAM, "returns", "contrasts.helps: nothing declares"),
        ({"metric": "mse", "better": "higher"}, FORECAST, None, "mse is declared better when lower"),
    ],
)
def test_an_unknown_or_contradicted_direction_is_refused_by_the_plan(endpoint, settings, audit, message):
    with pytest.raises(InputError, match=message):
        settled(endpoint, settings, audit=audit)


def test_an_environment_that_declares_nothing_has_the_reserved_directions(monkeypatch):
    # Emptied and not deleted, since from Python 3.12 a protocol remembers the classes that have matched it.
    monkeypatch.setattr(DynamicsTask, "metric_directions", {})
    assert declared_by(object()) == declared_by(DynamicsTask())
    assert settled({"metric": "utility"}) == "higher"
    with pytest.raises(InputError, match="nothing declares"):
        settled({"metric": "mse"})


@pytest.mark.parametrize(
    ("declared", "message"),
    [({"mse": "min"}, "'higher' or 'lower'"), ({"utility": "lower"}, "reserved"), (["a"], "map")],
)
def test_a_mistaken_declaration_is_named(declared, message):
    with pytest.raises(InputError, match=message):
        declared_by(type("Own", (), {"metric_directions": declared})())
