"""Planning, naming and repeating a sweep, in one process."""

import json
import shutil
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

import hydra
import pytest
from hydra.core.config_store import ConfigStore
from hydra.core.plugins import Plugins
from omegaconf import OmegaConf

from tensegra.cli import compose, launchers, leases, run_jobs, sweeping
from tensegra.cli.worker import Callbacks
from tensegra.errors import InputError
from tensegra.jobs import composition
from tensegra.jobs.composition import Composer, for_hydra, resolve, session
from tensegra.runs import load_runs


@pytest.fixture
def toy(monkeypatch, tensegra):
    monkeypatch.syspath_prepend(Path(__file__).parent)
    monkeypatch.setitem(sweeping.JOBS, "eval", "toy_job:job")
    return tensegra


def starts(out):
    return [len(file.read_text().split()) for file in Path(out).rglob("pids")]


def test_a_repeat_runs_only_what_is_left_and_equal_configs_run_once(toy):
    first = toy("eval -m seed=1,2,1 device=cpu,auto split=fine,mistake out=1.10")
    assert first.status == 1
    assert "2 finished, 0 skipped, 2 failed" in first.out
    assert "and 1 more failed: no [bold]such[/] thing" in first.err
    assert "chatter" not in first.out
    assert starts("1.10") == [1] * 4
    second = toy("eval -m seed=1,2,3 jobs_per_device=3 split=fine out=1.10")
    assert second.status == 0
    assert "1 finished, 2 skipped, 0 failed" in second.out
    assert starts("1.10") == [1] * 5


def test_job_lists_share_one_manifest_and_it_is_written_first(toy, monkeypatch):
    jobs = {"a/seed0": ["seed=0"], "b": ["split=bug"]}
    assert run_jobs("eval", jobs, Path("s"), ["episodes=7"]) == {"a/seed0": None, "b": "ZeroDivisionError: oh"}

    def stop(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("toy_job.job", stop)
    with pytest.raises(KeyboardInterrupt):
        run_jobs("eval", {"c": [], "d": [], **jobs}, Path("s"), ["episodes=7"])
    runs = load_runs("s").set_index("folder")
    assert runs.state.to_dict() == {"a/seed0": "finished", "b": "pending", "c": "interrupted", "d": "pending"}
    assert set(runs.episodes) == {7}


def test_a_changed_input_source_or_setting_stops_a_repeat_before_any_job(tensegra):
    shutil.copy(files("tensegra.envs.pomdp") / "problems/tiger.pomdp", "p.pomdp")
    line = "eval -m env=pomdp env.file=p.pomdp env.max_steps=2 agent=random episodes=2 out=s"
    assert tensegra(f"{line} seed=0").status == 0
    (folder,), text = Path("s").glob("seed*"), Path("p.pomdp").read_text()

    Path("p.pomdp").write_text(f"{text}\n# edited\n")
    assert "input files have changed since: env.file" in tensegra(f"{line} seed=1,0").err
    Path("p.pomdp").write_text(text)
    with pytest.raises(InputError, match="episodes is 2 there and 3 here"):
        run_jobs("eval", {folder.name: line.split()[2:]}, Path("s"), ["episodes=3"])
    run = json.loads((folder / "run.json").read_text())
    run["source"]["files"]["tensegra/errors.py"] = "older"
    (folder / "run.json").write_text(json.dumps(run))
    refused = tensegra(f"{line} seed=1,0")
    assert refused.status == 1
    assert "source code has changed since: tensegra/errors.py" in refused.err
    assert list(load_runs("s").seed) == [0]


def test_a_strangers_finished_run_is_never_taken_for_the_job(tensegra):
    settings = ["env=pomdp", "env.max_steps=2", "agent=random", "episodes=2"]
    tensegra(f"eval {' '.join(settings)} seed=5 out=s/a")
    for _ in range(2):
        assert "another run" in run_jobs("eval", {"a": settings}, Path("s"))["a"]


def test_a_job_is_handed_its_lease(toy, monkeypatch, tmp_path):
    monkeypatch.setattr(leases, "device_count", lambda: 2)
    monkeypatch.setenv("TENSEGRA_LEASES", str(tmp_path / "leases"))
    with leases.lease("cuda", 1) as taken:
        run_jobs("eval", {"leased": [], "named": ["device=cuda:7"]}, Path("s"))
    leased, named = (json.loads(Path("s", name, "summary.json").read_text())["device"] for name in ("leased", "named"))
    assert ({taken, leased}, named) == ({"cuda:0", "cuda:1"}, "cuda:7")


def test_joblib_starts_no_more_workers_than_can_work(monkeypatch):
    joblib = pytest.importorskip("joblib")
    monkeypatch.setattr(joblib, "cpu_count", lambda: 128)
    monkeypatch.setattr(shutil, "which", lambda program: program)
    monkeypatch.setattr(leases, "device_count", lambda: 2)
    cases = {"jobs_per_device=3": 6, "device=cpu threads=4": 32, "device=cuda:1": 1, "launcher.n_jobs=5": 5}
    with session() as loader:
        for line, workers in cases.items():
            config = Composer("eval", loader).config(["launcher=joblib", *line.split()])
            assert launchers.launcher_for(config, Callbacks(config)).workers == workers


def test_shared_composition_equals_hydras_own():
    lines = [
        "seed=3 env=probe trainer.steps=5 trainer={episodes:2} ++extra.x=[1,2] out=o",
        "seed=4 env=probe episodes=${seed} out=o",
        "env=probe +agent.cell.size=2 out=o",
        "env=probe +extra=1 ~trainer.clip out=o",
    ]
    with session() as loader:
        composer = Composer("train", loader)
        for line in map(str.split, lines):
            expected = OmegaConf.to_container(hydra.compose("train", for_hydra("train", line)), resolve=True)
            assert resolve(composer.config(line)) | {"objective": None} == expected


def test_a_structured_config_keeps_its_types_though_its_class_cannot_be_imported(monkeypatch):
    @dataclass
    class Extra:
        size: int = 1

    monkeypatch.setitem(ConfigStore.instance().repo, "structured", {})
    ConfigStore.instance().store("local", Extra, group="structured")
    assert compose("train", ["+structured=local", "structured.size='2'"])["structured"] == {"size": 2}


def test_a_later_command_gets_no_value_or_time_of_an_earlier_one_and_sees_an_edited_config(tmp_path):
    first, second = (compose("train", [*line, "++at=${now:%s%f}"]) for line in (["trainer.steps=5"], []))
    assert (first["trainer"]["steps"], second["trainer"]["steps"]) == (5, 100)
    assert first["at"] != second["at"]
    (tmp_path / "env").mkdir()
    for name in ("probe", "pomdp"):
        (tmp_path / "env/mine.yaml").write_text(f"name: {name}")
        assert compose("eval", ["env=mine", f"hydra.searchpath=['file://{tmp_path}']"])["env"] == {"name": name}


@pytest.mark.skipif(leases.device_count() > 0, reason="there is a GPU")
@pytest.mark.parametrize("launcher", ["basic", "joblib", "submitit_local"])
def test_a_gpu_that_is_not_there_is_refused_once_and_starts_nothing(toy, launcher):
    outcome = toy(f"eval -m seed=0,1 device=cuda launcher={launcher} out=s")
    assert (outcome.status, outcome.err.count("\n")) == (1, 1)
    assert "device 'cuda' is not available" in outcome.err
    assert list(Path().iterdir()) == []


def test_a_users_own_config_can_list_the_sweep(toy):
    Path("conf/grid").mkdir(parents=True)
    Path("conf/grid/two.yaml").write_text("# @package _global_\nhydra: {sweeper: {params: {seed: '4,5'}}}")
    assert toy("eval -m --config-dir conf +grid=two").status == 0
    (out,) = Path("outputs").iterdir()
    assert list(load_runs(out).seed) == [4, 5]


@pytest.mark.parametrize(("kind", "name"), [("launcher", "joblib"), ("sweeper", "optuna")])
def test_a_missing_plugin_names_the_install_command(monkeypatch, kind, name):
    Plugins.instance()
    monkeypatch.setattr(composition, "_merge_installed", composition._merge)
    monkeypatch.delitem(ConfigStore.instance().repo["hydra"][kind], f"{name}.yaml", raising=False)
    with pytest.raises(InputError, match=r"pip install .*\[sweep\]"):
        compose("eval", [f"hydra/{kind}={name}"])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("-m seed=range(1000000000000)", "at most 10,000 jobs"),
        ("-m seed=range(0)", "no job"),
        ("-m seed=interval(0,1)", "cannot sweep"),
        ("-m launcher=basic,joblib", "cannot sweep"),
        ("-m launcher=jolib", "unknown hydra/launcher"),
        ("-m seed=0,1 epsodes=2", "did you mean 'episodes'"),
        ("-m jobs_per_device=0", "positive whole number"),
        ("-m episodes=nan", "finite"),
        ("-m seed=0,1 hydra.sweep.subdir=same", "the one folder same"),
        ("-m hydra.sweep.subdir=../up", "plain relative path"),
        ("-m hydra.sweep.dir=t", "give one of them"),
        ("-m objective=success", "hydra/sweeper=optuna"),
        ("-m +hydra.callbacks.a._target_=nowhere.A", "cannot import nowhere.A"),
        ("launcher=joblib", "add -m"),
        ("-m --fast", "not --fast"),
    ],
)
def test_a_mistake_in_the_plan_starts_nothing(toy, line, message):
    outcome = toy(f"eval {line} out=s")
    assert (outcome.status, outcome.err.count("\n")) == (1, 1)
    assert message in outcome.err
    assert list(Path().iterdir()) == []


@pytest.mark.parametrize("names", [["../up"], ["/root"], [""], [".sweep"], ["a", "a/b"]])
def test_a_jobs_folder_is_its_own_and_under_out(tmp_path, names):
    with pytest.raises(InputError, match=r"relative path|inside"):
        run_jobs("eval", dict.fromkeys(names, ()), tmp_path)
