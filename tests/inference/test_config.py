import pytest

from tensegra.errors import InputError
from tensegra.inference import AgentConfig


def test_defaults():
    assert AgentConfig.with_defaults() == AgentConfig(100, 1e-4, "preference", 42)
    assert AgentConfig.with_defaults(seed=1) == AgentConfig(seed=1)


def test_yaml_round_trips_as_a_file_and_as_text(tmp_path):
    config = AgentConfig(7, 1e-7, "entropy", 0)
    text = config.to_yaml(tmp_path / "agent.yaml")
    assert text.startswith("format: 1\n")
    assert AgentConfig.from_yaml(str(tmp_path / "agent.yaml")) == AgentConfig.from_yaml(text) == config


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_load_as_people_save_them(encoding, tmp_path):
    text = "# mine\r\n\r\nconvergence_threshold: 1e-3\r\nAction_Selection: Entropy\r\n"
    (tmp_path / "agent.yaml").write_bytes(text.encode(encoding))
    assert AgentConfig.from_yaml(tmp_path / "agent.yaml") == AgentConfig(100, 1e-3, "entropy")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("max_step: 3", "unknown setting max_step; the settings are max_steps"),
        ("max_steps: 0", "agent.yaml: max_steps must be a whole number"),
        ("max_steps: many", "max_steps must be"),
        ("convergence_threshold: nan", "convergence_threshold must be"),
        ("action_selection: best", "preference, entropy, expected_free_energy"),
        ("format: 2", "reads up to 1"),
        ("- 1", "map each setting"),
        ("seed: [1]", "map each setting"),
        ("seed: 1\nmax_steps: [", "line 2"),
        pytest.param("#" * 70_000, "longer than", id="long"),
    ],
)
def test_bad_files_are_refused(text, message, tmp_path):
    (tmp_path / "agent.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        AgentConfig.from_yaml(tmp_path / "agent.yaml")


def test_what_yaml_cannot_give_or_hold_is_refused(tmp_path):
    with pytest.raises(InputError, match="cannot read"):
        AgentConfig.from_yaml(tmp_path / "absent.yaml")
    with pytest.raises(InputError, match="a function"):
        AgentConfig(action_selection=len).to_yaml()


def test_writing_makes_missing_folders_or_says_why_it_cannot(tmp_path):
    path = tmp_path / "new" / "deep" / "agent.yaml"
    AgentConfig(seed=3).to_yaml(path)
    assert AgentConfig.from_yaml(path).seed == 3
    with pytest.raises(InputError, match="cannot write"):
        AgentConfig().to_yaml(path / "beneath_a_file.yaml")
