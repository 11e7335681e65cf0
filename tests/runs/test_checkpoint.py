import hashlib
import json
import shutil
import sys

import pytest
import torch
from safetensors.torch import load_file, save_file

from tensegra import InputError
from tensegra.envs.program.command import CHECKPOINT
from tensegra.runs import load_checkpoint
from tensegra.runs.checkpoint import save_checkpoint


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(CHECKPOINT, tmp_path / "c")


def edit(folder, change):
    config = json.loads((folder / "config.json").read_text())
    change(config)
    (folder / "config.json").write_text(json.dumps(config))


def test_a_checkpoint_round_trips(tmp_path):
    first = load_checkpoint("builtin:program")
    parts = {name: getattr(first.settings, name) for name in ("agent", "env", "halting", "training")}
    save_checkpoint(tmp_path, first.agent(), env=first.env(), settings=parts, contract=first.settings.contract)
    second = load_checkpoint(tmp_path)
    assert second.settings == first.settings
    torch.testing.assert_close(second.agent().state_dict(), first.weights, atol=0, rtol=0)


def test_a_config_saved_on_windows_loads(folder):
    config = folder / "config.json"
    config.write_text(config.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert load_checkpoint(folder).digest == load_checkpoint("builtin:program").digest


def test_the_digest_is_that_of_both_files_as_they_are_without_results():
    content = b"".join((CHECKPOINT / name).read_bytes() for name in ("model.safetensors", "config.json"))
    assert load_checkpoint("builtin:program").digest == hashlib.sha256(content).hexdigest()


@pytest.mark.parametrize("name", ["config.json", "model.safetensors"])
def test_a_missing_or_truncated_file_is_named(folder, name):
    content = (folder / name).read_bytes()
    for length in (0, len(content) // 2, len(content) - 3):
        (folder / name).write_bytes(content[:length])
        with pytest.raises(InputError, match=f"{name} is truncated"):
            load_checkpoint(folder)
    (folder / name).unlink()
    with pytest.raises(InputError, match=f"{name} is missing"):
        load_checkpoint(folder)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda c: c.update(format=2), "format 2.*upgrade"),
        (lambda c: c.pop("format"), "no format version"),
        (lambda c: c.pop("agent"), "agent: field required"),
        (lambda c: c["agent"].update(width=96), "does not match config.json.*has shape"),
        (lambda c: c["agent"].update(transitions="learned"), "transitions.* is missing"),
        (lambda c: c["agent"].update(width="wide"), "width: input should be a valid integer"),
        (lambda c: c["agent"].update(name="this.s"), "unregistered code.*this.s"),
        (lambda c: c["agent"].update(_target_="this.s"), r"agent._target_=this.s"),
        (lambda c: c["env"].update(kwargs=[{"_target_": "this.s"}]), r"env.kwargs.0._target_=this.s"),
        (lambda c: c["halting"].update(_target_="AnyPolicy", policies=[{"_target_": "this.s"}]), "unknown strategy"),
        (lambda c: c["agent"].update(state_noise=float("nan")), "agent.state_noise must be finite"),
        (lambda c: c["agent"].update(width=10**9), "width must be between"),
        (lambda c: c.update(agent={"name": "gru", "width": 8192, "depth": 256}), "these sizes need at least"),
        (lambda c: c["spec"].update(key_width=10**6), "these sizes need at least"),
        (lambda c: c["spec"].update(features=10**15), "spec.features must be between"),
        (lambda c: c["spec"].update(arities=[10**12]), "spec.arities must be between"),
        (lambda c: c.update(results={"success": 1}), "result 'success'"),
        (lambda c: c.update(agent={"name": "oracle"}), "hidden state"),
        (lambda c: c["spec"].update(features=3), "does not match config.json.*has shape"),
    ],
)
def test_a_mismatched_config_is_refused_and_imports_nothing(folder, change, message):
    edit(folder, change)
    with pytest.raises(InputError, match=message):
        load_checkpoint(folder).agent()
    assert "this" not in sys.modules


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda w: w.pop("cell.gate.bias"), "cell.gate.bias is missing"),
        (lambda w: w.update(stray=torch.ones(1)), "stray is unexpected"),
        (lambda w: w["cell.gate.bias"].fill_(torch.nan), "NaN"),
    ],
)
def test_weights_are_loaded_strictly(folder, change, message):
    weights = {name: weight.clone() for name, weight in load_file(folder / "model.safetensors").items()}
    change(weights)
    save_file(weights, folder / "model.safetensors")
    with pytest.raises(InputError, match=message):
        load_checkpoint(folder).agent()


def test_an_unknown_source_is_named(tmp_path):
    with pytest.raises(InputError, match="does not exist"):
        load_checkpoint(tmp_path / "nowhere")
    with pytest.raises(InputError, match="only a Hub repository"):
        load_checkpoint("builtin:program", "main")
    with pytest.raises(InputError, match=r"unknown checkpoint 'prog'.*program"):
        load_checkpoint("builtin:prog")
