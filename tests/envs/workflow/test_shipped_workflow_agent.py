import matplotlib.image
import numpy as np

from tensegra.envs.workflow import CostAware, ValidateAll, WorkflowConfig, WorkflowEnv
from tensegra.envs.workflow.picture import draw_episode
from tensegra.rollout import Episodes, evaluate
from tensegra.runs import load_checkpoint


def test_it_beats_its_teacher_on_graphs_larger_than_any_that_it_saw():
    env, episodes = WorkflowEnv(WorkflowConfig(steps=(60, 120), depth=(3, 8))), Episodes.range(24)
    own, taught = (evaluate(env, a, episodes) for a in (load_checkpoint("builtin:workflow").agent(env), ValidateAll()))
    assert own["success"].mean() > 0.95
    assert own["utility"].mean() > taught["utility"].mean() + 0.03


def test_the_picture_shows_reuse_only_where_there_was_some(tmp_path):
    def blue(**options):
        draw_episode(
            tmp_path / "a.png", WorkflowEnv(WorkflowConfig(steps=(4, 4), **options)), ValidateAll(), Episodes.range(1)
        )
        pixels = matplotlib.image.imread(tmp_path / "a.png")[..., :3] * 255
        return (np.abs(pixels - [0x3F, 0x83, 0xC4]).max(-1) < 2).any()

    assert blue(announced=0, pinned=1)
    assert not blue(missing=1)


def test_the_local_agent_beats_cost_aware_on_larger_graphs_and_needs_its_edges():
    options, episodes = {"steps": (60, 120), "depth": (3, 8), "spread": 2}, Episodes.range(16)
    env, cut = (WorkflowEnv(WorkflowConfig(features="local", edges=edges, **options)) for edges in ("all", "none"))
    agent = load_checkpoint("builtin:workflow_local").agent(env)
    own, rule = evaluate(env, agent, episodes), evaluate(WorkflowEnv(WorkflowConfig(**options)), CostAware(), episodes)
    assert own["success"].all()
    assert own["utility"].mean() > rule["utility"].mean()
    assert evaluate(cut, agent, episodes)["success"].mean() < 0.2
