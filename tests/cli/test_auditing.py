import json
from pathlib import Path

import pandas as pd
import pytest

from tensegra.registry import Kind, registered_names


def test_all_runs_what_applies_and_says_why_the_rest_does_not(tensegra):
    done = tensegra("audit audit=all env=workflow env.steps=[3,4] env.late=0 agent=validate_all episodes=3 out=a")
    summary, records = json.loads(Path("a/summary.json").read_text()), pd.read_csv("a/episodes.csv")
    assert sorted([*summary["audits"], *summary["skipped"]]) == registered_names(Kind.AUDIT)
    assert summary["skipped"]["returns"] == "WorkflowEnv has no executor's returns"
    assert "returns does not apply: WorkflowEnv has no executor's returns" in done.out
    assert f"structure: {summary['audits']['structure']['verdict']}" in done.out
    assert summary["metrics"]["trajectory/recovery"] == {"mean": None, "low": None, "high": None, "n": 0}

    def value(column):
        rows = records[records.condition == column["condition"]].dropna(subset=column["name"])
        return rows[column["name"]].sum() / (rows[column["per"]].sum() if column["per"] else len(rows))

    assert summary["figures"].keys() == summary["metrics"].keys()
    for name, figure in summary["figures"].items():
        if summary["metrics"][name]["n"]:
            expected = value(figure["of"]) - (value(figure["less"]) if figure["less"] else 0)
            assert summary["metrics"][name]["mean"] == pytest.approx(expected, abs=1e-9)


def test_details_are_kept_by_episode(tensegra):
    tensegra("audit audit=trajectory env=program env.max_steps=2 agent=oracle episodes=2 out=a")
    details = json.loads(Path("a/details.json").read_text())
    assert details == {"format": 1, "audits": {"trajectory": {"0": {"first_error": 2}, "1": {"first_error": 2}}}}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("audit=structure env=program agent=oracle", "the structure audit does not apply: this agent reads the hidden"),
        ("audit=all +audit.sites=[event] env=program agent=oracle", "+audit.AUDIT.OPTION"),
    ],
)
def test_a_mistake_touches_no_folder(tensegra, line, message):
    done = tensegra(f"audit {line} out=a")
    assert (done.status, message in done.err, Path("a").exists()) == (1, True, False)
