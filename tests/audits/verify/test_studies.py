"""Verifying a study's records, which are made up here and analysed by the study's own code."""

import gzip
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import pytest

from tensegra.analysis.contrasts import Sample, estimate, terms_of
from tensegra.audits.verify import files
from tensegra.audits.verify.estimates import Ratio, estimates
from tensegra.experiments import analyse
from tensegra.experiments.protocol import validate
from tensegra.experiments.records import StudyRecords, read_records, write_records
from tensegra.experiments.runner import freeze
from tensegra.runs.files import json_hash

SEEDS, ARMS, EPISODES = [4, 0, 2], ["new", "old", "twin"], 9
PROTOCOL = {
    "format": 1,
    "question": "Which?",
    "seeds": SEEDS,
    "settings": ["trainer.steps=7"],
    "arms": {arm: {} for arm in ARMS},
    "splits": {"plain": {"episodes": EPISODES}, "audited": {"episodes": EPISODES, "audit": "toy"}},
    "endpoints": {
        "error": {"split": "plain", "metric": "error", "better": "lower"},
        "stale": {"split": "plain", "metric": "invalid_reuse"},
        "j": {"split": "audited", "metric": "j"},
        "odd": {"split": "audited", "metric": "paired", "minus": "j", "better": "higher"},
        "none": {"split": "plain", "metric": "absent"},
    },
    "contrasts": {
        "ties": {"endpoint": "error", "arm": "new", "baseline": ["old", "twin"], "at_least": 0},
        "beats": {"endpoint": "odd", "arm": "new", "baseline": ["old", "twin"], "above": 0, "judged_on": "estimate"},
    },
    "targets": {"small": {"endpoint": "error", "arm": "new", "at_most": 9}},
    "gates": {"all": {"contrasts": ["ties"], "targets": ["small"]}, "hard": {"contrasts": ["beats"]}},
    "curves": {"c": {"x": "x", "metric": "error", "lines": {"=a, b": {1: ["new", "plain"], 2.5: ["old", "plain"]}}}},
}
HIT, SLIP = ({"condition": "c", "name": name, "per": "chances"} for name in ("hit", "slip"))
FIGURES = {"j": {"of": HIT, "less": SLIP}, "paired": {"of": HIT | {"per": None}, "less": SLIP | {"per": None}}}


def made_up():
    jobs, episodes = [], {}
    for arm in ARMS:
        for seed in SEEDS:
            generator = np.random.default_rng([seed, arm == "old"])
            chances = generator.integers(0, 4, EPISODES).astype(float)
            hit, slip = generator.binomial(chances.astype(int), 0.5, (2, EPISODES)).astype(float)
            slip[seed] = np.nan
            error = generator.normal(size=EPISODES) / 9 + (1 + seed) * (arm == "old")
            rows = {
                "plain": {"error": error, "reuses": chances, "invalid_reuse": hit / np.where(chances, chances, np.nan)},
                "audited": {"hit/c": hit, "slip/c": slip, "chances/c": chances},
            }
            episodes |= {(split, name, arm, seed): row for split in rows for name, row in rows[split].items()}
            played = {"episodes": {"seed": 0, "split": "held_out", "count": EPISODES}}
            for verb, split, own in [
                ("train", None, {"pairing": {"initial_weights": {}, "shapes": {}}}),
                ("eval", "plain", played | {"means": {"error": error.mean()}}),
                ("audit", "audited", played | {"figures": FIGURES}),
            ]:
                config = {"env": {}, "trainer": {"steps": 7}, "seed": 0 if split else seed}
                job = {"folder": f"{verb}/{arm}/{seed}", "verb": verb, "arm": arm, "split": split, "seed": seed}
                job |= {"finished": True, "receipts": [{"cpu_seconds": 1.5}], "source": {"hash": "0"}, "inputs": {}}
                jobs.append(job | own | {"config": config, "config_hash": json_hash(config), "contract": {}})
    return StudyRecords("toy", freeze(validate(PROTOCOL, "test")), jobs, episodes)


def reanalyse(folder, records):
    write_records(folder, records)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(analyse, "draw", lambda *_: None)
        analyse.analyse(folder)
    return folder


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return reanalyse(tmp_path_factory.mktemp("records"), made_up())


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original, tmp_path / "records")


def test_honest_records_verify_without_torch_or_the_code_that_computed_them(original):
    script = f"""
import sys
from tensegra.cli import main
assert main(["verify", {str(original)!r}]) == 0
first = ("torch", "tensegra.analysis", "tensegra.experiments", "tensegra.runs.identity", "tensegra.runs.folder")
assert not [name for name in sys.modules if name.startswith(first)]
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=original, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "24 figures and 30 hashes" in done.stdout


@pytest.mark.parametrize(
    ("row", "step", "figures"),
    [
        (("plain", "error", "old", 0), 1e-5, {"error/old", "gain/ties/old", "curve/c/=a, b/2.5"}),
        (("plain", "reuses", "new", 2), 1, {"stale/new"}),
        (("audited", "chances/c", "twin", 4), 1, {"j/twin", "odd/twin", "gain/beats/twin", "gate/hard"}),
    ],
)
@pytest.mark.parametrize("rehashed", [False, True])
def test_one_changed_record_names_exactly_its_figures(folder, verify, row, step, figures, rehashed):
    records, study = read_records(folder), (folder / "study.json").read_bytes()
    records.episodes[row][np.nanargmax(records.episodes[row])] += step
    write_records(folder, records)
    if not rehashed:
        (folder / "study.json").write_bytes(study)
    found = verify(folder)
    assert found.status == 1
    assert found.blamed == (figures if rehashed else {*figures, "episodes.csv.gz"})


def test_a_changed_record_is_found_even_after_the_study_is_analysed_again(folder, verify):
    records = read_records(folder)
    records.episodes["plain", "error", "new", 2][3] -= 0.01
    assert verify(reanalyse(folder, records)).blamed == {"the mean error of eval/new/2"}


@pytest.mark.parametrize(
    ("name", "pattern", "new", "blamed"),
    [
        ("summary.json", r'("error/old": \{"mean": )', r"\g<1>1", "error/old"),
        ("summary.json", r'("ties/old": .*?"per_seed": \[)', r"\1-", "gain/ties/old"),
        ("summary.json", r'("ties/old": .*?"low": )-', r"\1", "gain/ties/old"),
        ("summary.json", r'("hard": .*?"met": )false', r"\1true", "gate/hard"),
        ("summary.json", r'("small": .*?"met": )true', r"\g<1>1", "target/small"),
        ("summary.json", r'"stale/old"', '"stale/older"', "stale/old stale/older"),
        ("summary.json", r'"cpu_seconds": ', r"\g<0>1", "cpu_seconds"),
        ("contrasts.csv", r"(beats,odd,new,twin,,0.0,estimate,)False", r"\1True", "gain/beats/twin"),
        ("endpoints.csv", r"(?m)^j,.*,old,.*\n", "", "j/old"),
        ("targets.csv", r",9.0,", ",8.0,", "target/small"),
        ("table.md", r"(?m)^(\| old +\| )", r"\1-", "error/old"),
        ("table.md", r"(?m)^(\| old .*?n = )", r"\g<1>1", "error/old"),
        ("table.md", r"(\| hard +\| )NOT MET", r"\1met", "gate/hard"),
        ("protocol.json", r'"at_most": 9', '"at_most": -9', "target/small gate/all protocol.json"),
    ],
)
def test_a_changed_figure_or_bound_is_named(folder, verify, edit, name, pattern, new, blamed):
    edit(folder / name, lambda text: re.sub(pattern, new, text, count=1))
    found = verify(folder)
    assert (found.status, found.blamed) == (1, set(blamed.split()))
    assert name in found.text


@pytest.mark.parametrize(("rehashed", "message"), [(False, "has changed"), (True, "trainer.steps is 70, but")])
def test_a_changed_config_is_named_whether_or_not_its_hash_was_put_right(folder, verify, rehashed, message):
    records = read_records(folder)
    (job := records.jobs[0])["config"]["trainer"]["steps"] = 70
    job["config_hash"] = json_hash(job["config"]) if rehashed else job["config_hash"]
    write_records(folder, records)
    assert f"the config of train/new/4: {message}" in verify(folder).text


def test_a_seed_that_was_dropped_from_the_protocol_or_the_jobs_is_noticed(folder, verify):
    records = read_records(folder)
    fewer = replace(records, frozen=records.frozen | {"seeds": SEEDS[:2]}, jobs=records.jobs[1:])
    blamed = verify(reanalyse(folder, fewer)).blamed
    assert {"the row plain,error,old,2", "the job of old on plain in seed 2"} < blamed
    assert "the job of new on training in seed 4" in blamed


def test_an_unfinished_study_is_never_verified_and_may_report_nothing_of_an_incomplete_arm(folder, verify):
    records = read_records(folder)
    next(job for job in records.jobs if job["folder"] == "eval/old/0")["finished"] = False
    write_records(folder, records)
    assert {"error/old", "gain/ties/old", "gate/all", "finished"} < verify(folder).blamed
    found = verify(reanalyse(folder, records))
    assert (found.status, found.blamed) == (1, {"unfinished"})
    assert found.text.startswith("UNFINISHED")


def test_records_with_other_line_endings_and_byte_order_marks_verify(folder, verify, edit):
    for path in (path for path in folder.iterdir() if path.is_file()):
        edit(path, lambda text: "\ufeff" + text.replace("\n", "\r\n"))
    assert verify(folder).status == 0


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("episodes.csv.gz", lambda old: old[:-9], "episodes.csv.gz is truncated or corrupt"),
        ("episodes.csv.gz", lambda old: gzip.compress(gzip.decompress(old).replace(b",3,", b",x,")), "gz, line "),
        ("episodes.csv.gz", lambda old: gzip.compress(bytes(100_001)), "more than 100,000 bytes"),
        ("jobs.jsonl.gz", lambda old: gzip.compress(b"{}"), "line 1, is damaged: folder: field required"),
        ("jobs.jsonl.gz", None, "jobs.jsonl.gz is missing"),
        ("study.json", None, "study.json is missing"),
        ("study.json", lambda old: old.replace(b'"format": 2', b'"format": 3'), "upgrade Tensegra"),
        ("protocol.json", lambda old: old.replace(b'"minus"', b'"times"'), "endpoints.odd.times, which this"),
        ("protocol.json", lambda old: old.replace(b'"small": {', b'"big": {'), "'small', which it does not define"),
        ("summary.json", None, "`tensegra study analyse="),
        ("summary.json", lambda old: old[:999], "truncated or is not JSON"),
        ("summary.json", lambda old: old + bytes(100_000), "more than 100,000 bytes"),
        ("summary.json", lambda old: old.decode().encode("utf-16"), "not UTF-8"),
        ("curves.csv", lambda old: old.replace(b",", b";"), "has no column curve"),
        ("targets.csv", lambda old: old.replace(b"small", b'"x\nverified"'), "target/x\\nverified: is reported"),
    ],
)
def test_a_file_that_cannot_be_read_is_named(folder, verify, monkeypatch, name, change, message):
    monkeypatch.setattr(files, "MAX_BYTES", 100_000)
    (folder / name).write_bytes(change((folder / name).read_bytes())) if change else (folder / name).unlink()
    found = verify(folder)
    assert found.status == 1
    assert message in found.text


@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (2, 1), (2, 2), (3, 12), (6, 40)])
def test_every_kind_of_quantity_gets_the_studys_own_interval(shape):
    generator = np.random.default_rng(shape)
    counts = generator.integers(0, 4, shape)
    samples = [
        Sample.of(generator.lognormal(size=shape)),
        Sample.of(np.ones(shape)),
        Sample.of(generator.random(shape) < generator.uniform(0.7, 1, (shape[0], 1))),
        Sample.of(generator.binomial(counts, 0.2) / counts.clip(min=1), counts),
    ]
    for quantity in (*samples, *product(samples, samples), ((samples[2], samples[3]), (samples[1], samples[3]))):
        (wanted,) = estimate([quantity])
        terms = tuple((sign, Ratio(sample.totals, sample.weights)) for sign, sample in terms_of(quantity))
        with np.errstate(all="ignore"):
            (found,) = estimates([terms], range(shape[0]))
        ends = [found[end].value if found else np.nan for end in ("low", "high")]
        assert ends == pytest.approx([wanted.low, wanted.high], abs=1e-6, nan_ok=True)


def test_a_released_study_keeps_its_files_and_its_rule_when_it_is_judged_again(tmp_path, verify, edit):
    folder = shutil.copytree(Path(__file__).parents[2] / "fixtures/0.1/study/records", tmp_path / "records")
    before = {path: path.read_bytes() for path in folder.iterdir()}
    page, *_ = analyse.analyse(folder)
    assert "judged again" in page
    assert "; n = " in page
    assert {path: path.read_bytes() for path in folder.iterdir()} == before
    assert verify(folder).status == 0
    edit(folder / "study.json", lambda text: text.replace('"format": 1', '"format": 2'))
    assert verify(folder).blamed == {"bootstrap"}
