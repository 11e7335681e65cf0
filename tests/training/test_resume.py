import json
import shutil
from dataclasses import replace

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from tensegra import InputError
from tensegra.attention import align_grounding
from tensegra.registry import Kind, build
from tensegra.training import SaveEvery, TrainerConfig, train
from tensegra.training.resume import saved_step

CONFIG = TrainerConfig(steps=3, episodes=2, select_every=2, select_episodes=1)
PROGRAM = {"name": "program", "operations": [1, 2], "max_steps": 3}
TIGER = {"name": "pomdp", "max_steps": 2}
WORKFLOW = {"name": "workflow", "max_steps": 2}
PPO = {"name": "ppo", "epochs": 1, "minibatches": 1}
CASES = {
    "imitation, with noise from torch's generator": (
        PROGRAM,
        {"name": "workspace", "width": 24},
        {"name": "imitation"},
    ),
    "ppo": (TIGER, {"name": "gru", "width": 16}, PPO),
    "active inference": (TIGER, {"name": "active_inference", "model": "learned"}, PPO),
    "improvement": (WORKFLOW, {"name": "workspace", "width": 24}, {"name": "improvement", "branches": 2}),
}


def stop():
    raise KeyboardInterrupt


def run(case, *, weights_seed=0, at_last_update=lambda: None, config=CONFIG, device="cpu", **options):
    """Trains new objects, as a new process would."""
    env, updates = build(Kind.ENVIRONMENT, case[0]), []
    torch.manual_seed(weights_seed)
    agent = build(Kind.AGENT, case[1], spec=env.spec, env=env).to(device)

    def watch(update):
        if update.step == config.steps:
            at_last_update()
        updates.append(update)

    if bootstrapped := case[2]["name"] == "improvement":
        align_grounding(agent.grounding.grounding)  # Rewards cannot train it.
    step = train(env, agent, build(Kind.ALGORITHM, case[2]), config, watch=watch, bootstrapped=bootstrapped, **options)
    return step, updates, agent.state_dict()


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_resumed_training_is_the_same_to_the_bit(case, tmp_path):
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    step, updates, weights = run(
        case, state_file=whole, save_every=SaveEvery(steps=2), at_last_update=lambda: shutil.copy(whole, broken)
    )
    # Other initial weights and another random state, so that nothing is right but what the file restores.
    resumed_step, resumed_updates, resumed_weights = run(case, weights_seed=1, state_file=broken)
    assert [update.step for update in resumed_updates if not update.restored] == [3]
    assert (resumed_step, [replace(update, restored=False) for update in resumed_updates]) == (step, updates)
    torch.testing.assert_close(resumed_weights, weights, rtol=0, atol=0)
    torch.testing.assert_close(load_file(broken), load_file(whole), rtol=0, atol=0)


def test_a_best_checkpoint_from_before_the_stop_is_still_selected(tmp_path, monkeypatch):
    utilities = iter([1.0, 0.0, 0.0])
    monkeypatch.setattr(
        "tensegra.training.trainer.evaluate", lambda *_, **__: {"utility": torch.tensor([next(utilities)])}
    )
    with pytest.raises(KeyboardInterrupt):
        run(CASES["ppo"], at_last_update=stop, state_file=tmp_path / "state", save_every=SaveEvery(seconds=1e-9))
    early = load_file(tmp_path / "state")
    step, _, weights = run(CASES["ppo"], state_file=tmp_path / "state")
    assert step == 2
    assert all(torch.equal(weight, early[f"weights/{name}"]) for name, weight in weights.items())


def test_a_state_that_is_not_this_trainings_is_refused(tmp_path):
    case, config, state = CASES["ppo"], replace(CONFIG, steps=1), tmp_path / "new/state"
    run(case, config=config, state_file=state)
    assert saved_step(state) == 1
    for other, options, cause in [
        (case, {"config": CONFIG}, "trainer.steps is 1 there and 3 here"),
        (case, {"seed": 5}, "seed is 0 there and 5 here"),
        ((TIGER | {"max_steps": 3}, *case[1:]), {}, "env.max_steps is 2 there and 3 here"),
        ((*case[:2], {"name": "ppo"}), {}, "algorithm.epochs is 1 there and 2 here"),
        ((TIGER, {"name": "gru", "width": 8}, case[2]), {}, "agent.width is 16 there and 8 here"),
    ]:
        with pytest.raises(InputError, match=cause):
            run(other, **{"config": config, "state_file": state} | options)


def test_a_file_that_is_no_state_is_named(tmp_path):
    save_file({"a": torch.ones(9)}, tmp_path / "weights")
    save_file({"a": torch.ones(1)}, tmp_path / "newer", {"tensegra": json.dumps({"format": 2})})
    (tmp_path / "cut").write_bytes((tmp_path / "weights").read_bytes()[:-5])
    for name, cause in [("weights", "holds no state"), ("newer", "upgrade"), ("cut", "truncated"), (".", "a folder")]:
        with pytest.raises(InputError, match=cause):
            run(CASES["ppo"], state_file=tmp_path / name)


def test_no_updates_means_no_selection_and_no_state(tmp_path):
    step, updates, _ = run(CASES["improvement"], config=replace(CONFIG, steps=0), state_file=tmp_path / "state")
    assert (step, updates, list(tmp_path.iterdir())) == (0, [], [])


@pytest.mark.gpu
def test_the_gpus_generator_is_restored_and_its_state_resumes_on_the_cpu(tmp_path):
    case = CASES["imitation, with noise from torch's generator"]
    run(case, device="cuda", state_file=tmp_path / "done")
    generator = torch.cuda.get_rng_state()
    run(case, weights_seed=1, device="cuda", state_file=tmp_path / "done")
    assert torch.equal(torch.cuda.get_rng_state(), generator)
    with pytest.raises(KeyboardInterrupt):
        run(case, at_last_update=stop, device="cuda", state_file=tmp_path / "half", save_every=SaveEvery(steps=2))
    assert [update.restored for update in run(case, state_file=tmp_path / "half")[1]] == [True, True, False]


def test_a_state_from_before_an_option_existed_is_resumed(tmp_path):
    config, state = replace(CONFIG, steps=1), tmp_path / "state"
    step, _, weights = run(CASES["ppo"], config=config, state_file=state)
    with safe_open(state, "pt") as file:
        header = json.loads(file.metadata()["tensegra"])
    del header["settings"]["algorithm.gae_lambda"]
    save_file(
        {name: tensor.clone() for name, tensor in load_file(state).items()}, state, {"tensegra": json.dumps(header)}
    )
    again, _, restored = run(CASES["ppo"], config=config, state_file=state)
    assert again == step
    assert all(torch.equal(weight, restored[name]) for name, weight in weights.items())
