"""Verifying run folders and sweeps."""

import hashlib
import json
import shutil
from dataclasses import asdict

import numpy as np
import pytest

from tensegra import InputError
from tensegra.analysis import Column, Figure, measure
from tensegra.audits.verify import intervals as second
from tensegra.audits.verify.schemas import Definition
from tensegra.cli import main
from tensegra.runs.identity import config_hash


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    root = tmp_path_factory.mktemp("runs")
    for command in (
        f"eval -m env=workflow agent=reuse_by_key episodes=12 seed=0,1 out={root}/sweep",
        f"headroom env=probe env.queries=[1] agent=escalate episodes=50 out={root}/headroom",
    ):
        assert main(command.split()) == 0
    return root


@pytest.fixture
def root(original, tmp_path):
    return shutil.copytree(original, tmp_path / "runs")


@pytest.fixture
def run(root):
    return next((root / "sweep").glob("seed1-*"))


@pytest.fixture
def amend(edit):
    """Change a JSON file in place, by a function of its content."""

    def amend(path, change):
        edit(path, lambda text: change(content := json.loads(text)) or json.dumps(content))

    return amend


@pytest.fixture
def tamper(edit, amend):
    """Change one cell of a condition's third episode, and put the file's hash right."""

    def tamper(folder, condition, column, change):
        header, *rows = (line.split(",") for line in (folder / "episodes.csv").read_text().splitlines())
        row = [row for row in rows if row[0] == condition][2]
        row[header.index(column)] = str(change(float(row[header.index(column)])))
        edit(folder / "episodes.csv", lambda _: "".join(",".join(row) + "\n" for row in (header, *rows)))
        fixed = {"episodes.csv": hashlib.sha256((folder / "episodes.csv").read_bytes()).hexdigest()}
        amend(folder / "summary.json", lambda summary: summary.update(sha256=fixed))

    return tamper


def test_every_run_under_a_folder_verifies_whatever_its_line_endings(root, verify, edit):
    for path in (*root.rglob("*.json"), *root.rglob("*.csv")):
        edit(path, lambda text: text.replace("\n", "\r\n"))
    found = verify(root)
    assert found.status == 0
    assert found.text.endswith("4 verified, 0 failed, 0 unfinished\n")


def test_one_changed_record_names_its_figure(run, verify, tamper):
    tamper(run, "intact", "utility", lambda value: value + 1e-6)
    found = verify(run.parent)
    assert (found.status, found.text.count("FAILED"), found.text.count("  utility: mean is")) == (1, 1, 1)


def test_a_removed_episode_is_noticed(run, verify, edit):
    edit(run / "episodes.csv", lambda text: "".join(text.splitlines(keepends=True)[:-1]))
    assert {"success", "episodes", "episodes.csv"} < verify(run).blamed


def test_a_changed_config_fails_its_hash_and_else_the_sweeps_plan(run, verify, amend):
    amend(run / "run.json", lambda identity: identity["config"].update(precision="bf16"))
    assert "config: has changed" in verify(run).text
    amend(run / "run.json", lambda identity: identity.update(config_hash=config_hash(identity["config"])))
    assert 'but the sweep\'s settings give "fp32"' in verify(run.parent).text


def test_a_sweep_that_lacks_a_job_is_unfinished(run, verify):
    (run / "summary.json").unlink()
    assert verify(run).text.startswith("UNFINISHED evaluation")
    shutil.rmtree(run)
    found = verify(run.parent)
    assert found.status == 1
    assert "1 of 2 jobs have no result" in found.text


def test_a_headroom_runs_gains_verdict_and_choices_are_recomputed(root, verify, tamper, amend):
    tamper(folder := root / "headroom", "selector", "utility", lambda value: value + 1)
    assert verify(folder).blamed == {"utility/selector", "headroom", "headroom_share"}
    assert "episodes.csv" in verify(folder).text
    flipped = {"go": "stop", "stop": "go"}
    amend(folder / "summary.json", lambda summary: summary.update(verdict=flipped[summary["verdict"]]))
    assert "verdict" in verify(folder).blamed
    amend(folder / "summary.json", lambda summary: summary["simple"].remove(summary["best_simple"]))
    assert "did not choose the best on the other folds" in verify(folder).text


def test_a_folder_with_nothing_to_verify_is_no_success(tmp_path, verify):
    for path, message in ((tmp_path, "holds no study"), (tmp_path / "absent", "is not a folder")):
        with pytest.raises(InputError, match=message):
            verify(path)


@pytest.mark.parametrize("episodes", [1, 2, 3, 40])
def test_every_kind_of_declared_figure_agrees_with_the_audits_own(episodes):
    generator = np.random.default_rng(episodes)
    chances = generator.integers(0, 4, episodes)
    columns = {"chances": chances, "hits": generator.binomial(chances, 0.4), "real": generator.normal(size=episodes)}
    columns |= {"binary": generator.integers(0, 2, episodes), "never": np.zeros(episodes)}
    columns = {name: np.where(generator.random(episodes) < 0.2, np.nan, row) for name, row in columns.items()}
    sides = [Column("c", name, per) for name in columns for per in (None, "chances", "never")]
    for figure in (Figure(of, less) for of in sides for less in (None, *sides)):
        wanted = measure({"c": columns}, {"it": figure})["it"]
        found = second.declared(
            Definition(of=asdict(figure.of), less=figure.less and asdict(figure.less)), lambda _, name: columns[name]
        )
        plain = found and {name: getattr(field, "value", field) for name, field in found.items()}
        assert plain == (wanted and pytest.approx(asdict(wanted), abs=1e-12)), figure
