import numpy as np
import pytest
import torch

from tensegra.inference import Dirichlet, Objective, action_log_probabilities, decide

jax = pytest.importorskip("jax")
algos, control = pytest.importorskip("pymdp.algos"), pytest.importorskip("pymdp.control")

THREE_FACTORS = {
    "states": [2, 3, 4],
    "observations": [3, 5, 2],
    "sizes": [2, 1, 3],
    "A_dependencies": [[0, 1, 2], [1], [0, 2]],
    "B_dependencies": [[0], [0, 1], [2]],
}


def to_numpy(arrays):
    return [array.numpy() for array in arrays]


@pytest.mark.parametrize(
    ("shape", "rows", "horizon", "soft", "novelty"),
    [
        ({"states": [6], "observations": [8], "sizes": [4]}, None, 3, False, False),
        ({"states": [4], "observations": [3, 5], "sizes": [3]}, 5, 2, True, True),
        (THREE_FACTORS, None, 2, False, False),
        (THREE_FACTORS, 5, 2, True, True),
    ],
)
def test_posteriors_and_policy_scores_agree(shape, rows, horizon, soft, novelty, make_model, make_belief, jit):
    model = make_model(**shape, rows=rows, reward=False).to(dtype=torch.float32)
    belief, action, counts = make_belief(model, 5), torch.randint(model.actions, (5,)), Dirichlet.around(model, 7.0)
    seen = [torch.randn(5, n).softmax(-1) if soft else torch.randint(n, (5,)) for n in model.observations]
    ours = decide(
        model,
        belief,
        action,
        seen if len(seen) > 1 else seen[0],
        horizon,
        Objective(novelty=counts if novelty else None),
    )

    policies = control.construct_policies(list(model.states), list(model.control_sizes), horizon)
    A_on, B_on = ([list(parents) for parents in each] for each in (model.A_dependencies, model.B_dependencies))

    def step(arrays, belief, controls, seen):
        A, B, C, a, b = arrays
        prior = control.compute_expected_state(belief, B, controls, B_on)
        posterior = algos.run_factorized_fpi(A, seen, prior, A_on, num_iter=16, distr_obs=soft)
        chances, scores = control.update_posterior_policies(
            policies, posterior, A, B, C, np.ones(len(policies)), a, b, A_on, B_on, 2.0, use_param_info_gain=novelty
        )
        return posterior, chances, scores, control.sample_policy(policies, chances)

    posterior, chances, scores, chosen = jit(jax.vmap(step, (0 if rows else None, 0, 0, 0)))(
        [to_numpy(group) for group in (model.A, model.B, model.C, counts.a, counts.b)],
        to_numpy(belief.split(model.states, -1)),
        np.stack(np.unravel_index(action.numpy(), model.control_sizes), -1),
        to_numpy(seen),
    )
    np.testing.assert_allclose(ours.belief.numpy(), np.concatenate(posterior, -1), atol=1e-4, rtol=0)
    np.testing.assert_allclose(ours.expected_free_energy.numpy(), -np.asarray(scores), atol=1e-4, rtol=0)
    marginal = action_log_probabilities(model, ours.expected_free_energy, precision=2).exp()
    np.testing.assert_allclose(marginal.numpy(), np.reshape(chances, (5, model.actions, -1)).sum(-1), atol=1e-4, rtol=0)
    assert ours.action.tolist() == np.ravel_multi_index(np.asarray(chosen).T, model.control_sizes).tolist()
