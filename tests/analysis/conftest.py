import json

import pytest

from tensegra.cli import main

HOSTILE = [
    "</script><script>window.hit=1</script>",
    "<img src=x onerror=window.hit=1><!--",
    r"=$\frac$ {{7*7}} 漢",
]


@pytest.fixture(scope="package")
def hostile():
    return HOSTILE


@pytest.fixture(scope="package")
def runs(tmp_path_factory):
    """Real run folders, launched with relative paths from their parent."""
    folder = tmp_path_factory.mktemp("runs")
    tasks = [{"id": name, "parents": HOSTILE[:rank], "inputFiles": ["in"]} for rank, name in enumerate(HOSTILE)]
    times = [{"id": name, "runtimeInSeconds": 1} for name in HOSTILE]
    workflow = {"specification": {"tasks": tasks}, "execution": {"tasks": times}}
    (folder / "w.json").write_text(json.dumps({"schemaVersion": "1.5", "workflow": workflow}))
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        for line in (
            "eval env=workflow env.file=w.json env.foreign=0.3 agent=reuse_by_key episodes=12 out=workflow",
            "audit audit=returns checkpoint=builtin:program env.executed=2 env.max_steps=12 episodes=4 out=returns",
            "eval env=pomdp agent=active_inference env.max_steps=3 episodes=4 out=pomdp",
        ):
            assert main(line.split()) == 0
    return folder


@pytest.fixture(scope="package")
def sweep_command():
    jobs = ["agent=recompute,validate_all", "seed=0,1,2"]
    return ["eval", "-m", "env=workflow", "env.steps=[3,4]", "env.depth=[1,2]", *jobs, "episodes=8"]


@pytest.fixture(scope="package")
def sweep(runs, sweep_command):
    assert main([*sweep_command, f"out={runs / 'ranked'}"]) == 0
    return runs / "ranked"
