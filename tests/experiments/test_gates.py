"""A gate of several contrasts on an audit's pooled shares, from records that are written by hand."""

import numpy as np
import pytest

from tensegra import InputError
from tensegra.experiments.protocol import Contrast, validate
from tensegra.experiments.records import StudyRecords
from tensegra.experiments.runner import freeze
from tensegra.experiments.summary import judge_contrast, summarise
from tensegra.experiments.tables import markdown
from tensegra.runs.files import json_hash

SEEDS = [0, 1, 2]
PROTOCOL = {
    "format": 1,
    "question": "Which?",
    "seeds": SEEDS,
    "arms": {"new": {}, "old": {}},
    "splits": {"octets": {"episodes": 4, "audit": "toy", "evaluation_seed": 3}},
    "endpoints": {
        "declared": {"split": "octets", "metric": "j_sub", "better": "higher"},
        "derived": {"split": "octets", "metric": "true", "minus": "false", "better": "higher"},
    },
    "contrasts": {
        "large": {"endpoint": "derived", "arm": "new", "baseline": "old", "at_least": 0.2, "judged_on": "estimate"},
        "surely_large": {"endpoint": "derived", "arm": "new", "baseline": "old", "at_least": 0.2},
        "positive": {"endpoint": "declared", "arm": "new", "baseline": "old", "above": 0},
    },
    "gates": {"lax": {"contrasts": ["large", "positive"]}, "strict": {"contrasts": ["surely_large", "positive"]}},
}
TRUE, FALSE = ({"condition": "c", "name": name, "per": f"{name}_of"} for name in ("hit", "slip"))
FIGURES = {"true": {"of": TRUE, "less": None}, "false": {"of": FALSE, "less": None}}
FIGURES["j_sub"] = {"of": TRUE, "less": FALSE}


def records(unfinished=()):
    """The new arm's true-change share is higher by 0.1, 0.2 and 0.3 in the three seeds."""
    jobs, episodes = [], {}
    for arm in PROTOCOL["arms"]:
        for seed in SEEDS:
            job = {"folder": f"audit/{arm}/{seed}", "verb": "audit", "split": "octets", "arm": arm, "seed": seed}
            job |= {"finished": (arm, seed) not in unfinished, "receipts": [], "source": {"hash": "0"}, "contract": {}}
            job |= {"config": {"env": {}}, "inputs": {}, "figures": FIGURES}
            jobs.append(job | {"episodes": {"seed": 3, "split": "held_out", "count": 4}})
            chances = np.array([10, 30, 20, 40.0])
            hits = np.array([1, 9, 10, 20]) + chances * (seed + 1) / 10 * (arm == "new")
            rows = {"hit/c": hits, "hit_of/c": chances, "slip/c": [1, 0, 0, 1], "slip_of/c": [1, 0, 3, 4]}
            episodes |= {("octets", name, arm, seed): np.array(row, dtype=float) for name, row in rows.items()}
    return StudyRecords("toy", freeze(validate(PROTOCOL, "test")), jobs, episodes)


@pytest.fixture(scope="module")
def summary():
    return summarise(records())


def test_a_difference_of_pooled_shares_is_the_same_whether_the_audit_or_the_protocol_declares_it(summary):
    declared, derived = (summary["endpoints"][name]["arms"] for name in ("declared", "derived"))
    assert declared == derived
    assert declared["old"]["per_seed"] == [pytest.approx(40 / 100 - 2 / 8)] * 3


def test_a_gate_needs_every_contrast_each_judged_as_declared(summary):
    gain = summary["contrasts"]["large/old"]["gain"]
    assert gain["low"] < 0.2 - 4.3 * 0.1 / 3**0.5 < 0 < gain["mean"] == 0.2
    assert [(gate["met"], gate["missed"]) for gate in summary["gates"].values()] == [
        (False, ["positive/old"]),
        (False, ["surely_large/old", "positive/old"]),
    ]
    assert summary["contrasts"]["large/old"]["met"] is True


def test_every_figure_shows_its_own_n(summary):
    assert markdown(summary).count("; n = 3)") == len(summary["metrics"]) == 7


@pytest.mark.parametrize(("per_seed", "n", "met"), [([1, 1], 2, True), ([1, None], 9, False), ([1, 1], 1, False)])
def test_one_seed_or_one_example_meets_no_bound_on_the_interval(per_seed, n, met):
    gain = {"mean": 1, "low": 1, "high": 1, "n": n, "per_seed": per_seed}
    assert judge_contrast(Contrast(endpoint="e", arm="a", baseline="b", above=0), gain) is met


def test_a_gate_is_undecided_while_a_seed_is_missing():
    assert [gate["met"] for gate in summarise(records([("old", 1)]))["gates"].values()] == [None, None]


def test_a_later_key_at_its_default_leaves_the_hash_of_an_earlier_protocol():
    contrast = {"endpoint": "e", "arm": "a", "baseline": ["b"], "above": 0.0}
    earlier = {
        **{"format": 1, "question": "?", "seeds": [0], "evaluation_seed": 0, "settings": [], "overrides": []},
        "arms": {"a": {"settings": []}, "b": {"settings": []}},
        "splits": {"s": {"settings": [], "episodes": 9, "split": "held_out"}},
        "endpoints": {"e": {"split": "s", "metric": "m", "better": "higher"}},
        **{"contrasts": {"c": contrast}, "targets": {}, "curves": {}},
    }
    spelt_out = earlier | {"gates": {}, "contrasts": {"c": contrast | {"judged_on": "interval"}}}
    assert {json_hash(freeze(validate(given, "test"))) for given in (earlier, spelt_out)} == {json_hash(earlier)}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"gates": {"g": {}}}, "gates.g: give contrasts or targets"),
        ({"gates": {"g": {"contrasts": "larg"}}}, "there is no contrast 'larg'"),
        ({"gates": {"g": {"contrast": "large"}}}, "gates.g.contrast: unknown key"),
        ({"gates": {"g": {"targets": "large"}}}, "there is no target 'large'"),
        ({"contrasts": {"large": {"endpoint": "derived", "arm": "new", "baseline": "old"}}}, "cannot be met"),
        ({"endpoints": {"e": {"split": "octets", "metric": "a", "minus": "a"}}}, "'a' is given twice"),
    ],
)
def test_mistakes_are_named(change, message):
    with pytest.raises(InputError, match=message):
        validate(PROTOCOL | change, "test")
