import pytest

from tensegra.cli import main


@pytest.mark.parametrize(
    ("task", "predictor"), [("dynamics", "forecaster"), ("traversal", "walker"), ("chains", "language_model")]
)
def test_a_task_with_no_agent_says_which_to_give(task, predictor, tmp_path, capsys):
    assert main(["train", f"env={task}", f"out={tmp_path}"]) == 1
    assert capsys.readouterr().err.endswith(f"give agent={predictor}\n")
