import pandas as pd
import pytest

from tensegra.experiments import planted_faults
from tensegra.experiments.plantings import PLANTINGS
from tensegra.rollout import Episodes

ONE_OF_EACH = ("blind_to_relations", "silent_encoder", "always_then", "eager_readiness", "swapped_operands")


@pytest.mark.parametrize("planting", [one for one in PLANTINGS if one.name in ONE_OF_EACH], ids=lambda one: one.fault)
def test_locate_names_the_fault_that_was_planted(planting):
    rows = planted_faults.failures([planting], Episodes.range(8), probe_episodes=32)
    assert set(rows["named"]) == {planting.fault}


def test_the_command_keeps_its_records_and_never_overwrites_them(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(planted_faults, "PLANTINGS", PLANTINGS[:1])
    arguments = [str(tmp_path), "--episodes", "4"]
    planted_faults.main(arguments)
    rows = pd.read_csv(tmp_path / planted_faults.RECORDS)
    assert f"of {len(rows)} failures" in capsys.readouterr().out
    with pytest.raises(SystemExit):
        planted_faults.main(arguments)
    assert "exists" in capsys.readouterr().err
