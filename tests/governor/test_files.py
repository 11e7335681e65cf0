"""The state file and the config file."""

import errno
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tensegra import InputError
from tensegra.cli import main
from tensegra.governor import Governor, GovernorConfig


def work(governor):
    governor.observe("code_request", {"user": "é"})
    governor.set_goal("debugging")
    governor.record_outcome(1, "test_output", True)
    governor.evaluate_action("build")
    governor.record_outcome(1, "error_log", False)
    return governor


def test_a_restart_goes_on_as_if_there_were_none(tmp_path):
    work(Governor(state_file=tmp_path / "new" / "state.json"))
    restarted, unbroken = Governor(state_file=tmp_path / "new" / "state.json"), work(Governor())
    assert restarted.history() == unbroken.history()
    assert restarted.evaluate_action("build").verdict == "DENY"
    for governor in (restarted, unbroken):
        governor.record_outcome(1, "error_log", False)
        assert governor.record_outcome(1, "error_log", False).loop_detected
    one, other = restarted.observe("code_request"), unbroken.observe("code_request")
    assert one.belief_distribution == pytest.approx(other.belief_distribution, abs=1e-12)
    assert one.expected_free_energy == pytest.approx(other.expected_free_energy, abs=1e-12)


def test_reading_does_not_touch_the_file(tmp_path):
    path = tmp_path / "state.json"
    work(Governor(state_file=path))
    before = path.stat().st_mtime_ns, path.read_bytes()
    governor = Governor(state_file=path)
    assert governor.get_state() == governor.get_state()
    governor.prescribe_policy()
    assert (path.stat().st_mtime_ns, path.read_bytes()) == before


def test_two_governors_on_one_file_lose_no_update(tmp_path):
    def report(governor):
        for _ in range(8):
            governor.observe("code_request", progress_delta=0.125)

    (tmp_path / "link.json").symlink_to(tmp_path / "state.json")
    governors = [Governor(state_file=tmp_path / name) for name in ("state.json", "link.json")]
    with ThreadPoolExecutor() as pool:
        list(pool.map(report, governors))
    assert [governor.get_state().progress_index for governor in governors] == [2, 2]


def test_a_call_that_could_not_be_saved_did_not_happen(tmp_path, monkeypatch):
    def full(path, content):
        raise OSError(errno.ENOSPC, "no room")

    governor = Governor(state_file=tmp_path / "state.json")
    before = governor.observe("code_request")
    monkeypatch.setattr("tensegra.governor.state.write_atomically", full)
    with pytest.raises(OSError, match="no room"):
        governor.observe("error_log")
    assert governor.get_state() == before


@pytest.mark.parametrize(
    "damage",
    [
        lambda saved: b"",
        lambda saved: json.dumps(saved).encode()[:200],
        lambda saved: b"\xff\x00\xfe",
        lambda saved: b"[1]",
        lambda saved: {"format": 1},
        lambda saved: saved | {"belief": [1, 1, 1, 1, 1, 1]},
        lambda saved: saved | {"belief": [float("nan")] * 6},
        lambda saved: saved | {"episode": {"loops": {"failed": "x"}}},
        lambda saved: saved | {"model": []},
        lambda saved: saved | {"model": saved["model"] | {"a": [[-1] * 6] * 8}},
        lambda saved: saved | {"model": saved["model"] | {"a": [[1e308] * 6] * 8}},
        lambda saved: saved | {"model": saved["model"] | {"c": [0]}},
    ],
)
def test_a_corrupt_state_file_is_reported_and_kept(tmp_path, damage):
    path = tmp_path / "state.json"
    running = Governor(state_file=path)
    damaged = damage(json.loads(path.read_bytes()))
    path.write_bytes(content := damaged if isinstance(damaged, bytes) else json.dumps(damaged).encode())
    for attempt in (lambda: Governor(state_file=path), lambda: running.observe("code_request")):
        with pytest.raises(InputError, match=r"state\.json is corrupt.*kept"):
            attempt()
    assert path.read_bytes() == content


def test_the_printed_config_is_the_default(tmp_path, capsys):
    assert main(["governor", "--print-config"]) == 0
    (tmp_path / "model.yaml").write_text(capsys.readouterr().out)
    assert GovernorConfig.from_yaml(tmp_path / "model.yaml") == GovernorConfig()


def test_a_users_model_replaces_ours(tmp_path):
    rows = [list(row) for row in GovernorConfig().A]
    rows[0], rows[2] = rows[2], rows[0]
    (tmp_path / "model.yaml").write_bytes(f"\ufeffGoal: decision\r\n\r\nRATE: 1e-2\r\na: {rows}\r\n".encode())
    governor = Governor(GovernorConfig.from_yaml(tmp_path / "model.yaml"))
    state = governor.observe("general_chat")
    assert (state.dominant_regime, state.target_goal_regime, governor.config.rate) == ("DEBUGGING", "DECISION", 0.01)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("horizon: 5", "range 1 to 4"),
        ("horizn: 2", "did you mean 'horizon'"),
        ("beta: nan", "finite"),
        ("D: [1, 1, 1, 1, 1, 1]", "not normalised"),
        ("C: [1, 2]", r"expected \[8\]"),
        ("goal: nowhere", "EXPLORATION"),
        ("format: 2", "format"),
        ("- 1", "must map"),
        ("A: [", "not valid YAML"),
    ],
)
def test_a_bad_config_names_its_fault(tmp_path, text, message):
    (tmp_path / "model.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        GovernorConfig.from_yaml(tmp_path / "model.yaml")
