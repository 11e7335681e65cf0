import json

import pytest

from tensegra import InputError
from tensegra.envs.workflow import Recompute, WorkflowConfig, WorkflowEnv, read_wfformat
from tensegra.rollout import Episodes, evaluate


def diamond():
    tasks = [
        {"id": "join", "parents": ["left", "right"], "children": [], "inputFiles": ["l", "r", "style"]},
        {"id": "left", "parents": ["split"], "children": ["join"], "inputFiles": ["parts"], "outputFiles": ["l"]},
        {"id": "right", "parents": [], "inputFiles": ["parts", "table"], "outputFiles": ["r"]},
        {"id": "split", "parents": [], "children": ["left", "right"], "inputFiles": ["raw"], "outputFiles": ["parts"]},
    ]
    runs = [{"id": task["id"], "runtimeInSeconds": time} for task, time in zip(tasks, (0, 2.5, 5, 2.5), strict=True)]
    return {"schemaVersion": "1.5", "workflow": {"specification": {"tasks": tasks}, "execution": {"tasks": runs}}}


def saved(tmp_path, document, encoding="utf-8"):
    (path := tmp_path / "flow.json").write_text(json.dumps(document, indent=1), encoding=encoding, newline="\r\n")
    return path


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_that_no_task_produces_are_the_requirements(tmp_path, encoding):
    workflow = read_wfformat(saved(tmp_path, diamond(), encoding))
    names = workflow.names
    assert names[: workflow.requirements] == ("raw", "style", "table")
    assert {f"{names[reader]}<{names[read]}" for reader, read in workflow.edges} == {
        *("split<raw", "left<split", "right<split", "right<table", "join<left", "join<right", "join<style")
    }
    assert dict(zip(names[3:], workflow.seconds[3:], strict=True)) == {"join": 0, "left": 2.5, "right": 5, "split": 2.5}


def test_a_file_links_its_reader_to_its_producer_and_one_edited_in_place_is_a_requirement(tmp_path):
    document = diamond()
    join, _, _, split = document["workflow"]["specification"]["tasks"]
    join["parents"], split["outputFiles"] = [], ["parts", "raw"]
    workflow = read_wfformat(saved(tmp_path, document))
    edges = [f"{workflow.names[reader]}<{workflow.names[read]}" for reader, read in workflow.edges]
    assert [edges.count(edge) for edge in ("join<right", "join<left", "split<raw")] == [1, 1, 1]


@pytest.mark.parametrize("times", [(0, 2.5, 5, 2.5), (0, 0, 0, 0), (1e308, 1e308, 0, 1)])
def test_recomputing_a_file_costs_a_half_whatever_its_run_times(tmp_path, times):
    document = diamond()
    for run, time in zip(document["workflow"]["execution"]["tasks"], times, strict=True):
        run["runtimeInSeconds"] = time
    env = WorkflowEnv(WorkflowConfig(file=str(saved(tmp_path, document)), late=0))
    assert evaluate(env, Recompute(), Episodes.range(3))["utility"].tolist() == pytest.approx([0.5] * 3)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda tasks, runs: tasks[3].update(parents=["join"]), r"task '\w+' is on a cycle: .*split"),
        (lambda tasks, runs: tasks[1].update(parents=["left"]), "task 'left' is on a cycle"),
        (lambda tasks, runs: tasks[1].update(parents=["ghost"]), "task 'left' has the unknown parent 'ghost'"),
        (lambda tasks, runs: tasks[1].update(children=["ghost"]), "task 'left' has the unknown child 'ghost'"),
        (lambda tasks, runs: tasks.append(tasks[2]), "task 'right' is a duplicate id"),
        (lambda tasks, runs: runs.append(runs[2]), "task 'right' is a duplicate id"),
        (lambda tasks, runs: runs.pop(1), "task 'left' has no run time"),
        (lambda tasks, runs: runs[1].pop("runtimeInSeconds"), "task 'left' has no run time"),
        (lambda tasks, runs: runs[1].update(runtimeInSeconds=-1), "task 'left' has the run time -1"),
        (lambda tasks, runs: runs[1].update(runtimeInSeconds=float("nan")), "task 'left' has the run time nan"),
        (lambda tasks, runs: runs[1].update(runtimeInSeconds="soon"), "task 'left' .* runtimeInSeconds"),
        (lambda tasks, runs: runs[1].update(runtimeInSeconds=True), "task 'left' .* runtimeInSeconds"),
        (lambda tasks, runs: tasks[1].update(parents="split"), "task 'left' .* parents"),
        (lambda tasks, runs: tasks[1].pop("id"), "task number 2 .* id"),
        (lambda tasks, runs: runs.append({"id": "ghost"}), "task 'ghost' is in workflow.execution but not"),
        (lambda tasks, runs: tasks.clear(), "no tasks"),
    ],
)
def test_a_bad_task_is_refused_by_name(tmp_path, damage, message):
    document = diamond()
    damage(*(part["tasks"] for part in document["workflow"].values()))
    with pytest.raises(InputError, match=f"flow.json: .*{message}"):
        read_wfformat(saved(tmp_path, document))


def test_other_files_are_refused(tmp_path):
    for document, message in [({**diamond(), "schemaVersion": "1.4"}, "'1.4' is not supported"), ([], "schemaVersion")]:
        with pytest.raises(InputError, match=message):
            read_wfformat(saved(tmp_path, document))
    (tmp_path / "flow.json").write_text('{"schemaVersion":\n')
    with pytest.raises(InputError, match=r"not JSON.*line 2"):
        read_wfformat(tmp_path / "flow.json")
    with pytest.raises(InputError, match="cannot read"):
        read_wfformat(tmp_path / "absent.json")


def test_version_1_6_reads_as_1_5_does(tmp_path):
    newer = {**diamond(), "schemaVersion": "1.6"}
    newer["workflow"]["specification"]["metrics"] = {"numberOfTasks": 4}
    newer["workflow"]["execution"]["metrics"] = {"sumTaskRuntimesInSeconds": 10}
    read = []
    for document in (diamond(), newer):
        (tmp_path / "run.json").write_text(json.dumps(document))
        read.append(repr(read_wfformat(tmp_path / "run.json")))
    assert read[0] == read[1]


@pytest.mark.parametrize("typed", ["PARTS", " parts ", "parts."])
def test_a_file_spelt_otherwise_than_it_is_declared_is_refused(tmp_path, typed):
    document = diamond()
    document["workflow"]["specification"]["files"] = [{"id": "parts", "sizeInBytes": 1}]
    document["workflow"]["specification"]["tasks"][2]["inputFiles"][0] = typed
    (tmp_path / "run.json").write_text(json.dumps(document))
    with pytest.raises(InputError, match=r"task 'right' has the file .* spells 'parts'"):
        read_wfformat(tmp_path / "run.json")
