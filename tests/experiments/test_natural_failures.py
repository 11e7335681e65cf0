import pandas as pd
import pytest

from tensegra.experiments import natural_failures


def test_the_command_audits_each_agent_and_never_overwrites_its_records(tmp_path, capsys):
    settings = "env.operations=[1,1] env.max_steps=6 agent.width=12 trainer.episodes=2 trainer.select_episodes=1"
    arguments = [str(tmp_path), "program", *settings.split(), "--steps", "1", "2", "--seeds", "3", "--episodes", "2"]
    natural_failures.main(arguments)
    rows = pd.read_csv(tmp_path / natural_failures.RECORDS)
    assert rows.groupby(["seed", "steps"]).size().to_dict() == {(3, 1): 2, (3, 2): 2}
    assert f"unexplained: {(rows['fault'] == 'unexplained').sum()} of 4" in capsys.readouterr().out
    with pytest.raises(SystemExit):
        natural_failures.main(arguments)
    assert "exists" in capsys.readouterr().err
