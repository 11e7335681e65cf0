"""Reading a protocol, and planning its jobs."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from tensegra import InputError
from tensegra.experiments.overrides import checked, portable_override
from tensegra.experiments.planning import plan
from tensegra.experiments.protocol import read_protocol, shipped
from tensegra.experiments.runner import freeze
from tensegra.runs.files import json_hash

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples" / "protocol.yaml"
TEXT = """\
format: 1
question: Which is better?
seeds: [3, 1]
settings: [env=program, trainer.steps=5]
arms:
  one: {settings: [trainer.steps=6]}
  two: {weights: one, settings: [env.key_noise=0.1]}
splits:
  near: {settings: [env.executed=2], episodes: 4}
  far: {arms: [one]}
endpoints:
  solved: {split: near, metric: success}
contrasts:
  gain: {endpoint: solved, arm: one, baseline: two, at_least: 1e-3}
targets:
  high: {endpoint: solved, arm: one, at_least: 0.9}
curves:
  size: {x: size, metric: exact, lines: {first: {2: [one, near], 9: [one, far]}}}
"""


@pytest.fixture
def read(tmp_path):
    def read(content):
        (tmp_path / "p.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_protocol(tmp_path / "p.yaml")

    return read


@pytest.mark.parametrize("path", [EXAMPLE, *shipped().values()], ids=lambda path: path.stem)
def test_every_shipped_protocol_is_valid(path):
    protocol = read_protocol(path)
    jobs = plan(protocol, path.parent, build=False).jobs
    assert {(job.split, job.arm) for job in jobs} >= protocol.reported().keys()


def test_the_manual_shows_the_example():
    assert EXAMPLE.read_text().partition("\n")[2] in (ROOT / "docs" / "studies.md").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    "content",
    [
        TEXT.replace("\n", "\r\n"),
        TEXT.encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        "\n\n# A note\n" + TEXT.replace("\n", "  \n\n"),
        TEXT.replace("seeds: [3, 1]\n", "") + "seeds:\n- 3\n- 1\nevaluation_seed: 0\noverrides:\n",
        TEXT.replace("baseline: two", "baseline: [two]").replace("1e-3", "0.001"),
        TEXT.replace("{split: near, metric", "{<<: {split: near}, metric"),
    ],
)
def test_the_hash_does_not_depend_on_how_the_file_was_saved(read, content):
    assert (
        json_hash(freeze(read(content)))
        == json_hash(freeze(read(TEXT)))
        != json_hash(freeze(read(TEXT.replace("0.9", "0.8"))))
    )


@pytest.mark.parametrize("name", ["off", "no", "8", "0.10", "010", "1e3"])
def test_a_name_is_text_whatever_yaml_would_make_of_it(read, name):
    protocol = read(TEXT.replace("two", name))
    assert (list(protocol.arms), protocol.contrasts["gain"].baseline) == (["one", name], (name,))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("format: 1", "format: 2", "has format 2"),
        ("Which is", "Why: is it", "line 2: .* put text that holds a colon in quotes"),
        ("  far:", "\tfar:", "line 10: .* use plain spaces"),
        ("format: 1\n", "", "no line `format: 1`"),
        ("question", "qestion", "qestion: unknown key; did you mean 'question'"),
        ("episodes: 4", "episode: 4", "splits.near.episode: unknown key; did you mean 'episodes'"),
        ("episodes: 4", "episodes: 0", "splits.near.episodes: input should be greater"),
        (", metric: success", "", "endpoints.solved.metric is missing"),
        ("[3, 1]", "[3, 1, 3]", "seeds: 3 is given twice"),
        ("[3, 1]", "3", "seeds: expected a list"),
        ("[3, 1]", "[true]", "seeds.0: input should be a valid integer"),
        ("  two:", "  one:", "line 7: the key 'one' is given twice"),
        ("9: [one", "2.0: [one", "line 18: the key '2.0' is given twice"),
        ("  two:", "  One:", "'one' and 'One' differ only by case"),
        ("  two:", "  ../two:", "arms: '../two' is not safe"),
        ("  far:", "  NUL:", "splits: 'NUL' is not safe"),
        ("weights: one", "weights: won", "arms.two.weights: there is no arm 'won'"),
        ("weights: one", "init_from: won", "arms.two.init_from: there is no arm 'won'"),
        ("weights: one", "init_from: two", "no weights or init_from of its own"),
        ("weights: one", "weights: one, init_from: one", "not both"),
        ("weights: one", "weights: two", "arms.two.weights: 'two' is not trained"),
        ("arms: [one]", "arms: [three]", "splits.far.arms: there is no arm 'three'"),
        ("split: near", "split: nearer", "endpoints.solved.split: there is no split 'nearer'; did you mean 'near'"),
        ("gain: {endpoint: solved", "gain: {endpoint: x", "contrasts.gain.endpoint: there is no endpoint 'x'"),
        ("split: near", "split: far", "contrasts.gain.baseline: arm 'two' is not among splits.far.arms"),
        ("baseline: two", "baseline: one", "contrasts.gain: arm and baseline: 'one' is given twice"),
        (", at_least: 0.9", "", "targets.high: give at_least or at_most"),
        ("0.9", "nan", "targets.high.at_least: input should be a finite number"),
        ("[one, far]", "[two, far]", "curves.size.lines.first.9: arm 'two' is not among"),
        ("env.executed=2", "env.operations=[1,2]", "line 9: .* in quotes"),
        ("Which is better?", "!!python/object/apply:os.getcwd []", "line 2: could not determine a constructor"),
    ],
)
def test_a_mistake_in_the_file_is_named_with_its_place(read, old, new, message):
    with pytest.raises(InputError, match=message):
        read(TEXT.replace(old, new))


def test_limits_of_size_are_stated(read):
    with pytest.raises(InputError, match="longer than 1,000,000"):
        read(TEXT + "#" * 1_000_000)
    more = "".join(f"  arm{rank}:\n" for rank in range(6))
    with pytest.raises(InputError, match="17,000 jobs, and the limit is 10,000"):
        read(TEXT.replace("[3, 1]", str(list(range(1000)))).replace("arms:\n", f"arms:\n{more}"))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("trainer.steps=5", "seed=2", "^settings: 'seed=2' cannot be set here"),
        ("trainer.steps=6", "++out=x", r"^arms.one.settings: '\+\+out=x' cannot be set here"),
        ("env.executed=2", "split=train", "^splits.near.settings: 'split=train' cannot be set here"),
        ("trainer.steps=6", "hydra/launcher=joblib", "give the launcher on the command line"),
        ("trainer.steps=6", "'trainer.steps=1,2'", "is a sweep"),
        ("trainer.steps=6", "steps", "cannot read 'steps'"),
        ("trainer.steps=6", "trainer.step=6", "^arms.one: .*did you mean 'steps'"),
        ("trainer.steps=6", "trainer.steps=-1", "^arms.one: trainer"),
        ("trainer.steps=6", "agent.width=16", "^arms.one: width must be a multiple of heads"),
        ("env.executed=2", "env.exceuted=2", "^arms.one on splits.near: .*did you mean 'executed'"),
        ("env.key_noise=0.1", "agent.gate=global", "^arms.two on splits.near: .*training fixes the agent"),
        ("env.executed=2", "env.file=absent.yaml", "absent.yaml, which does not exist"),
    ],
)
def test_a_mistake_in_a_job_is_named_with_its_place(read, tmp_path, old, new, message):
    with pytest.raises(InputError, match=message):
        plan(read(TEXT.replace(old, new)), tmp_path)


def test_jobs_go_seed_by_seed_and_every_evaluation_has_one_seed(read, tmp_path):
    jobs = plan(read(TEXT + "overrides: [trainer.steps=7]\nevaluation_seed: 8"), tmp_path).jobs
    evaluations = [f"eval/{cell}/seed{seed}" for seed in (3, 1) for cell in ("one/near", "two/near", "one/far")]
    assert [job.folder for job in jobs] == ["train/one/seed3", "train/one/seed1", *evaluations]
    assert jobs[1].arguments(tmp_path) == ["env=program", "trainer.steps=7", "seed=1", "split=selection", "episodes=8"]
    assert jobs[6].arguments(tmp_path) == [
        f"checkpoint='{tmp_path}/train/one/seed1/checkpoint'",
        *("env.key_noise=0.1", "env.executed=2", "seed=8", "split=held_out", "episodes=4"),
    ]


def test_an_arm_is_evaluated_in_the_precision_that_it_was_trained_in(read, tmp_path):
    text = TEXT.replace("trainer.steps=6", "precision=bf16, batch_size=3").replace("env.key_noise=0.1", "batch_size=2")
    arguments = {job.folder: job.overrides[:2] for job in plan(read(text), tmp_path, build=False).jobs}
    assert arguments["eval/one/far/seed1"] == ("precision=bf16", "batch_size=3")
    assert arguments["eval/two/near/seed1"] == ("precision=bf16", "batch_size=2")


def test_paths_start_from_the_protocol_and_are_recorded_without_their_folders(tmp_path, monkeypatch):
    base = tmp_path / "my studies, 2"
    (base / "program").mkdir(parents=True)
    (base / "a b.csv").touch()
    monkeypatch.chdir(tmp_path)
    given = ["env.file=a b.csv", "env.edges=./a b.csv", "init_from=program", "env=program", "init_from=owner/name"]
    rooted = checked(given, "settings", base)
    assert rooted[:3] == [f"env.file='{base}/a b.csv'", f"env.edges='{base}/a b.csv'", f"init_from='{base}/program'"]
    assert rooted[3:] == given[3:]
    assert [portable_override(override) for override in (rooted[0], "x=[/home/me/a,b]", "x=1.10")] == [
        "env.file=.../a b.csv",
        'x=[".../a", "b"]',
        "x=1.10",
    ]


def test_help_lists_the_shipped_studies_without_torch(tmp_path):
    script = "import sys; from tensegra.cli import main; main(['study', '--help']); assert 'torch' not in sys.modules"
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert re.findall(r"^  (\S+)", done.stdout.partition("Shipped studies:")[2], re.MULTILINE) == list(
        shipped() or ["none"]
    )
