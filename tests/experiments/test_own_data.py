"""A user's own study of a supervised task, on their own files, run from another folder."""

import json
import shutil
from pathlib import Path

from tensegra.cli import main
from tensegra.experiments import analyse
from tensegra.runs.folder import RunFolder

PROTOCOL = """\
format: 1
question: Does rounding matter?
seeds: [0]
settings: [env=dynamics, agent=forecaster, env.edges=edges.csv, env.series=./series.csv, trainer.steps=3,
           trainer.episodes=4, trainer.select_episodes=4]
arms:
  exact:
  halved: {settings: [precision=bf16]}
splits:
  later: {episodes: 8}
endpoints:
  error: {split: later, metric: mse, better: lower}
contrasts:
  cost: {endpoint: error, arm: exact, baseline: halved}
"""


def test_it_resumes_to_the_same_figures_and_stops_at_a_changed_file(tmp_path, monkeypatch, capsys):
    home = shutil.copytree(Path(__file__).parents[2] / "examples/dynamics", tmp_path / "my data")
    (home / "own.yaml").write_text(PROTOCOL)
    monkeypatch.chdir(tmp_path)
    Path("edges.csv").write_text("not the protocol's")
    monkeypatch.setattr(analyse, "draw", lambda *_: None)
    log = RunFolder.log

    def study(out):
        return main(["study", "study=my data/own.yaml", "device=cpu", "save_every.steps=1", f"out={out}"])

    def interrupt(folder, step, figures):
        if step == 3 and "halved" in folder.path.parts:
            raise KeyboardInterrupt
        log(folder, step, figures)

    assert study("whole") == 0
    with monkeypatch.context() as patch:
        patch.setattr(RunFolder, "log", interrupt)
        assert study("parts") == 130
    assert study("parts") == 0
    assert "resuming after update 2" in Path("parts/.sweep/jobs/train/halved/seed0/output.log").read_text()
    for file in ("train/halved/seed0/checkpoint/model.safetensors", "records/episodes.csv.gz"):
        assert Path("parts", file).read_bytes() == Path("whole", file).read_bytes()
    assert json.loads(Path("parts/eval/halved/later/seed0/run.json").read_text())["config"]["precision"] == "bf16"
    cost = json.loads(Path("parts/summary.json").read_text())["contrasts"]["cost/halved"]
    assert cost["gain"]["mean"] != 0
    assert cost["pairing"]["same_batches"]
    assert cost["pairing"]["equal_parameters"] == cost["pairing"]["common_parameters"] > 0

    with (home / "series.csv").open("a") as series:
        series.write("\n")
    assert study("parts") == 1
    assert "input files have changed since: env.series" in capsys.readouterr().err


def test_a_study_audits_a_supervised_task_unless_the_audit_needs_a_loop(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(shutil.copytree(Path(__file__).parents[2] / "examples/dynamics", tmp_path / "data"))
    monkeypatch.setattr(analyse, "draw", lambda *_: None)
    for audit, status in (("returns", 1), ("heads", 0)):
        protocol = PROTOCOL.replace("{episodes: 8}", f"{{episodes: 8, audit: {audit}}}")
        Path("own.yaml").write_text(protocol.replace("metric: mse, better: lower", "metric: utility/attention.head.0"))
        assert main(["study", "study=own.yaml", "device=cpu", f"out={audit}"]) == status
    assert "is a supervised task" in capsys.readouterr().err
    assert json.loads(Path("heads/summary.json").read_text())["contrasts"]["cost/halved"]["gain"]["mean"] != 0
