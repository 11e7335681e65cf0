import errno
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from tensegra import InputError
from tensegra.agents import GRUAgent, GRUConfig
from tensegra.envs.probe import ProbeEnv
from tensegra.runs import load_checkpoint
from tensegra.runs.checkpoint_files import read_files

FILES = {"config.json", "model.safetensors", "README.md"}


@pytest.fixture
def agents():
    """Of one shape, so that no check of the weights could tell a mix of their files."""
    return [GRUAgent(ProbeEnv.spec, GRUConfig(width=8, heads=heads)) for heads in (1, 2)]


def which(agents, folder):
    found = load_checkpoint(folder)
    by_config = found.settings.agent["heads"] - 1
    assert found.weights["cells.0.input.weight"].equal(agents[by_config].cells[0].input.weight)
    return by_config


def test_a_save_that_is_killed_at_any_step_leaves_the_old_checkpoint_or_the_new(agents, tmp_path, monkeypatch):
    folder, states = tmp_path / "c", []
    agents[0].save_pretrained(folder)

    def copying_first(call):
        def step(*args, **kwargs):
            states.append(shutil.copytree(folder, tmp_path / str(len(states))))
            return call(*args, **kwargs)

        return step

    with monkeypatch.context() as patch:
        for name in ("fsync", "rename", "replace", "unlink", "rmdir"):
            patch.setattr(os, name, copying_first(getattr(os, name)))
        agents[1].save_pretrained(folder)
    found = [which(agents, state) for state in states]
    assert found == sorted(found)
    assert min(found.count(0), found.count(1)) >= 4
    for state in states:
        agents[0].save_pretrained(state)
        assert (which(agents, state), set(os.listdir(state))) == (0, FILES)


@pytest.mark.parametrize("room", [0, 1, 2])
def test_a_full_disk_leaves_the_old_checkpoint(agents, tmp_path, monkeypatch, room):
    agents[0].save_pretrained(tmp_path)
    written = iter(range(room))

    def fsync(_):
        if next(written, None) is None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(OSError, match="left as it was: No space left"):
        agents[1].save_pretrained(tmp_path)
    assert (which(agents, tmp_path), set(os.listdir(tmp_path))) == (0, FILES)


def test_diverged_weights_do_not_replace_good_ones(agents, tmp_path):
    agents[0].save_pretrained(tmp_path)
    agents[1].cells[0].input.bias.data[0] = float("nan")
    with pytest.raises(InputError, match=r"cells\.0\.input\.bias holds NaN"):
        agents[1].save_pretrained(tmp_path)
    assert which(agents, tmp_path) == 0


def test_saves_at_the_same_time_do_not_mix(agents, tmp_path):
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda agent: agent.save_pretrained(tmp_path), agents * 2))
    which(agents, tmp_path)
    assert set(os.listdir(tmp_path)) == FILES


def test_a_read_that_a_save_overtakes_is_done_again(agents, tmp_path):
    agents[0].save_pretrained(tmp_path)
    pending = [agents[1]]

    def read(config, weights):
        first = config.read_bytes()
        if pending:
            pending.pop().save_pretrained(tmp_path)
        return first

    assert read_files(tmp_path, read) == (tmp_path / "config.json").read_bytes()


@pytest.mark.parametrize("name", ["config.json", "model.safetensors"])
def test_another_programs_file_is_not_overwritten(agents, tmp_path, name):
    (tmp_path / name).write_text('{"format": 1}')
    with pytest.raises(InputError, match=f"{name} that is not part of a Tensegra checkpoint"):
        agents[0].save_pretrained(tmp_path)
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {name: '{"format": 1}'}


def test_a_card_is_replaced_until_its_owner_edits_it(agents, tmp_path):
    card = tmp_path / "README.md"
    (tmp_path / "notes.txt").write_text("mine")
    agents[0].save_pretrained(tmp_path)
    card.write_text(card.read_text(), encoding="utf-8-sig", newline="\r\n")
    agents[1].save_pretrained(tmp_path)
    assert "| agent.heads | 2 |" in card.read_text()
    card.write_text(edited := card.read_text().replace("## Results", "Trained with care.\n\n## Results"))
    agents[0].save_pretrained(tmp_path)
    assert (card.read_text(), (tmp_path / "notes.txt").read_text(), which(agents, tmp_path)) == (edited, "mine", 0)
