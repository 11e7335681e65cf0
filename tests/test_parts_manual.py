"""The commands of docs/parts.md, as they are written there but for their size."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tensegra.cli import main
from tensegra.runs import load_checkpoint, load_runs

ROOT = Path(__file__).parents[1]
PAGE = (ROOT / "docs" / "parts.md").read_text(encoding="utf-8")
CELL, ATTENTION, ENVIRONMENT = re.findall(r"^```sh\n(.*?)^```", PAGE, re.DOTALL | re.MULTILINE)
TINY = ["trainer.steps=1", "trainer.episodes=2", "trainer.select_episodes=1", "episodes=2"]
SHORT = ["env.operations=[1,2]", "env.max_steps=4"]


@pytest.fixture(autouse=True)
def loose_files(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples" / "parts", tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("outputs"))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    for module in ("idea", "parity"):
        sys.modules.pop(module, None)


def run(block, *training):
    for program, verb, *arguments in (shlex.split(line) for line in block.replace("seed=0,1,2", "seed=0").splitlines()):
        smaller = {"train": [*TINY, *training], "report": ["--episodes=1"]}.get(verb, ["episodes=2"])
        assert program == "cd" or main([verb, *arguments, *smaller]) == 0


def flops_by(setting, sweep):
    runs = load_runs(sweep).fillna({setting: "stock"})
    return dict(zip(runs[setting], runs["metrics.flops.mean"], strict=True))


def test_the_page_shows_the_cell_of_the_file():
    shown = re.search(r"^class Cell.*?(?=^```)", PAGE, re.DOTALL | re.MULTILINE)[0]
    assert shown in Path("idea.py").read_text(encoding="utf-8")


def test_a_cell_trains_reloads_is_audited_and_is_compared(capsys):
    run(CELL, *SHORT)
    checkpoint = load_checkpoint("outputs/cell", trust_code=True)
    assert checkpoint.agent().cell.gru.input_size == 4 * 48
    assert "its own cell idea.Cell" in checkpoint.settings.contract.priors
    flops = flops_by("agent.cell._target_", "outputs/cells")
    assert flops["idea.Cell"] > flops["stock"]
    assert "idea.py" in json.loads(Path("outputs/cell/run.json").read_text())["source"]["plugins"]
    assert main(["verify", "outputs/cell-audit"]) == 0
    assert main(["report", "outputs/cell-eval", "--trust-code", "--episodes=1"]) == 0
    assert "No episode can be shown" not in Path("outputs/cell-eval/report.html").read_text(encoding="utf-8")

    del sys.modules["idea"]
    capsys.readouterr()
    assert main(["eval", "checkpoint=outputs/cell", "out=refused"]) == 1
    assert main(["run", "idea.py", "--checkpoint", "outputs/cell"]) == 1
    assert capsys.readouterr().err.count("agent.cell._target_=idea.Cell") == 2
    assert main(["report", "outputs/cell"]) == 0
    assert "idea" not in sys.modules
    assert not Path("refused").exists()


def test_an_attention_does_the_same():
    run(ATTENTION, *SHORT)
    assert type(load_checkpoint("outputs/max", trust_code=True).agent().attention).__name__ == "MaxAttention"
    assert flops_by("agent.attention._target_", "outputs/attentions").keys() == {"idea.MaxAttention", "stock"}


def test_an_environment_does_the_same():
    run(ENVIRONMENT)
    assert load_checkpoint("outputs/parity", trust_code=True).env().bits == 4
    assert flops_by("agent.name", "outputs/parities").keys() == {"workspace", "gru"}


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("import missing_library", "cannot import wrong.Cell: ModuleNotFoundError: No module named 'missing_library'"),
        ("class Cell(torch.nn.Module):\n def forward(self, x): ...", "with forward(state, inputs, read)"),
        ("class Cell(torch.nn.Module):\n def forward(self, s, x, read): return s[0]", "[batch, row, width] = [2, "),
    ],
)
def test_a_wrong_part_gets_one_line_before_anything_is_written(source, message, capsys, monkeypatch):
    Path("wrong.py").write_text(f"import torch\n{source}\n")
    monkeypatch.delitem(sys.modules, "wrong", raising=False)
    assert main(["train", "agent.cell._target_=wrong.Cell", "out=run"]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert "cell" in line
    assert message in line
    assert not Path("run").exists()


def test_a_run_is_not_skipped_once_its_part_has_been_edited():
    command = ["train", "agent.cell._target_=idea.Cell", *TINY, *SHORT, "-m", "out=sweep"]
    assert main(command) == 0
    again = [sys.executable, "-c", "import sys, tensegra.cli; sys.path.pop(0); sys.exit(tensegra.cli.main())", *command]
    assert subprocess.run(again, capture_output=True, check=False).returncode == 0
    with Path("idea.py").open("a") as file:
        file.write("# Edited.\n")
    assert "changed since: idea.py" in subprocess.run(again, capture_output=True, text=True, check=False).stderr
