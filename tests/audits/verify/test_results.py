"""The results that the repository keeps."""

import json
from pathlib import Path

import pytest

from tensegra.experiments.protocol import read_protocol, shipped
from tensegra.experiments.records import read_frozen
from tensegra.experiments.runner import freeze
from tensegra.runs.files import json_hash

RESULTS = Path(__file__).parents[3] / "experiments" / "results"
FOLDERS = sorted(path for path in RESULTS.iterdir() if path.is_dir())


def test_there_are_results():
    assert FOLDERS


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_a_kept_result_verifies_is_small_and_follows_its_shipped_protocol(folder, verify):
    found = verify(folder)
    assert found.status == 0, found.text
    assert sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()) <= 2_000_000
    for path in folder.rglob("study.json"):
        study = json.loads(path.read_bytes())
        frozen, kept = freeze(read_protocol(shipped()[study["name"]])), read_frozen(path.with_name("protocol.json"))
        for name, endpoint in frozen["endpoints"].items():  # A run writes in the directions that its metrics declare.
            frozen["endpoints"][name] = {k: v for k, v in kept["endpoints"][name].items() if k == "better"} | endpoint
        frozen["overrides"] += [one for one in kept["overrides"] if "=.../" in one]  # Data files that we cannot ship.
        assert study["protocol_hash"] == json_hash(frozen)
