"""What Hydra itself offers: its folders, interpolations, callbacks and other sweepers."""

import json
import os
import sys
from pathlib import Path

import pytest
import yaml
from hydra.core.plugins import Plugins
from hydra.plugins.sweeper import Sweeper

from tensegra.cli import run_jobs, sweeping
from tensegra.runs import load_runs

HERE = str(Path(__file__).parent)
REAL = "eval env=pomdp env.max_steps=2 agent=random episodes=2"
OPTUNA = "-m hydra/sweeper=optuna hydra.sweeper.n_trials=4 out=s"
LISTEN = "+hydra.callbacks.ear._target_=ear.Ear"
EAR = """
from pathlib import Path

class Ear:
    def __getattr__(self, event):
        if not event.startswith("on_"):
            raise AttributeError(event)

        def hear(config, job_return=None, **_):
            with Path(config.hydra.runtime.output_dir, "heard").open("a") as file:
                print(event, config.seed, *([job_return.status.name] if job_return else []), file=file)

        return hear
"""


@pytest.fixture
def toy(monkeypatch, tensegra):
    monkeypatch.syspath_prepend(HERE)
    monkeypatch.setenv("PYTHONPATH", HERE, prepend=os.pathsep)
    monkeypatch.setitem(sweeping.JOBS, "eval", "toy_job:job")
    return tensegra


@pytest.fixture
def heard(tensegra, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("ear.py").write_text(EAR)
    yield lambda folder: Path(folder, "heard").read_text().splitlines()
    sys.modules.pop("ear", None)


def settings(folder):
    return json.loads(Path(folder, "summary.json").read_text())["settings"]


def test_hydras_folders_hold_the_results_and_interpolations_see_them(toy):
    assert toy("eval hydra.run.dir=one/${seed} seed=4 +at=${hydra:runtime.output_dir}").status == 0
    assert (settings("one/4")["out"], settings("one/4")["at"]) == ("one/4", str(Path("one/4").absolute()))
    line = "eval -m hydra.sweep.dir=many hydra.sweep.subdir=${hydra.job.override_dirname} episodes=5,6"
    line += " hydra.job.config.override_dirname.exclude_keys=[seed,at] seed=${hydra:job.num}"
    assert toy(f"{line} +at=${{hydra:runtime.output_dir}}").status == 0
    second = settings("many/episodes=6")
    assert (second["seed"], second["at"]) == (1, str(Path("many/episodes=6").absolute()))
    assert sorted(map(str, (*Path().glob("*"), *Path("many").glob("[!.]*")))) == [
        *("many", "many/episodes=5", "many/episodes=6", "one")
    ]


def test_a_config_can_ask_for_a_sweep_and_a_typed_out_outranks_its_folder(toy):
    Path("conf/mine").mkdir(parents=True)
    Path("conf/mine/a.yaml").write_text("# @package _global_\nhydra: {mode: MULTIRUN, sweep: {dir: theirs}}")
    assert toy("eval --config-dir conf +mine=a seed=1,2 out=s").status == 0
    assert list(load_runs("s").seed) == [1, 2]


def test_callbacks_hear_a_run_and_may_write_in_its_folder_but_win_it_no_other(tensegra, heard):
    assert tensegra(f"{REAL} seed=3 {LISTEN} out=a").status == 0
    assert heard("a") == ["on_run_start 3", "on_job_start 3", "on_job_end 3 COMPLETED", "on_run_end 3 COMPLETED"]
    assert "other files" in tensegra(f"{REAL} {LISTEN} out=.").err


@pytest.mark.parametrize("launcher", ["basic", "submitit_local"])
def test_callbacks_hear_a_sweep_and_each_job(toy, heard, launcher):
    jobs = {"good": ["seed=1"], "bad": ["seed=2", "split=bug"]}
    run_jobs("eval", jobs, Path("s"), [LISTEN, "device=cpu", f"launcher={launcher}"])
    assert heard("s") == ["on_multirun_start 1", "on_multirun_end 1"]
    assert heard("s/good") == ["on_job_start 1", "on_job_end 1 COMPLETED"]
    assert heard("s/bad") == ["on_job_start 2", "on_job_end 2 FAILED"]


class Probe(Sweeper):
    __module__ = "hydra_plugins.probe"
    told = None

    def __init__(self, **_): ...

    def setup(self, *, hydra_context, task_function, config):
        self.launcher = Plugins.instance().instantiate_launcher(hydra_context, task_function, config)

    def sweep(self, arguments):
        Probe.told = [job.return_value for job in self.launcher.launch([arguments, [*arguments, "split=held_out"]], 0)]


def test_another_sweeper_gets_a_loss_and_only_of_the_selection_split(toy, monkeypatch):
    pytest.importorskip("hydra_plugins")
    monkeypatch.setitem(sys.modules, Probe.__module__, sys.modules[__name__])
    Plugins.instance().register(Probe)
    assert toy("eval -m hydra.sweeper._target_=hydra_plugins.probe.Probe seed=3 out=s").status == 0
    assert Probe.told == [-0.3, None]


@pytest.mark.filterwarnings("ignore")
class TestOptuna:
    @pytest.fixture(autouse=True)
    def installed(self):
        pytest.importorskip("hydra_plugins.hydra_optuna_sweeper")

    @pytest.mark.parametrize(("objective", "best"), [("", max), ("objective=flops", min)])
    def test_it_tunes_in_the_declared_direction_and_a_repeat_runs_nothing(self, toy, objective, best):
        line = f"eval {OPTUNA} seed=range(1,9) {objective}"
        assert "on the selection split" in toy(line).out
        runs, found = load_runs("s"), yaml.safe_load(Path("s/optimization_results.yaml").read_text())
        assert (set(runs.split), runs.seed.nunique() > 1) == ({"selection"}, True)
        assert (found["best_params"], found["best_value"]) == ({"seed": best(runs.seed)}, best(runs.seed) / 10)
        assert f"0 finished, {len(runs)} skipped" in toy(line).out

    def test_it_goes_on_past_a_failure_and_keeps_a_database(self, toy):
        stored = "hydra.sweeper.storage=sqlite:///s/trials.db hydra.sweeper.sampler.seed=0"
        outcome = toy(f"eval {OPTUNA} +act=bug,fine seed=range(1,99) {stored}")
        assert (outcome.status, Path("s/trials.db").exists()) == (1, True)
        assert (len(runs := load_runs("s")), set(runs.state)) == (4, {"finished", "failed"})
        assert "failed: ZeroDivisionError" in toy(f"eval {OPTUNA} +act=bug seed=1,2").err

    def test_a_training_trial_leaves_no_held_out_figure(self, tensegra):
        line = "train env=dynamics agent=forecaster trainer.steps=1 trainer.select_episodes=2 episodes=2 objective=mse"
        assert tensegra(f"{line} {OPTUNA} hydra.sweeper.n_trials=2 trainer.clip=interval(0.1,1)").status == 0
        best = yaml.safe_load(Path("s/optimization_results.yaml").read_text())["best_value"]
        assert best == load_runs("s")["metrics.mse.mean"].min()
        assert not [file for file in Path("s").rglob("*.json") if "held_out" in file.read_text()]

    @pytest.mark.parametrize(
        ("line", "message"),
        [
            ("split=held_out", "tunes on the selection split"),
            ("hydra.sweeper.direction=minimize", "higher utility is better"),
            ("objective=sucess", "did you mean 'success'"),
        ],
    )
    def test_a_mistake_starts_nothing(self, tensegra, line, message):
        outcome = tensegra(f"{REAL} {OPTUNA} seed=1,2 {line}")
        assert (outcome.status, list(Path().iterdir())) == (1, [])
        assert message in outcome.err
