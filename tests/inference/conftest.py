import itertools
import math
from functools import partial

import pytest
import torch

from tensegra.inference import GenerativeModel

STRUCTURES = {
    "one factor": {"states": [3], "observations": [4], "sizes": [2]},
    "two modalities": {"states": [3], "observations": [2, 3], "sizes": [3], "action_dependent": True},
    "two factors": {
        "states": [2, 3],
        "observations": [3, 2],
        "sizes": [2, 2],
        "A_dependencies": [[1, 0], [1]],
        "B_dependencies": [[0], [1, 0]],
    },
    "one control": {"states": [2, 2], "observations": [3], "sizes": [2], "controls": [0, 0], "action_dependent": True},
}


def random_model(states, observations, sizes, rows=None, reward=True, one_hot=False, **options):
    lead, factors, actions = () if rows is None else (rows,), range(len(states)), math.prod(sizes)

    def normal(*shape):
        return torch.randn(*lead, *shape, dtype=torch.float64)

    def columns(*shape):
        return ((1e9 if one_hot else 1.5) * normal(*shape)).softmax(len(lead))

    last = [actions] if options.get("action_dependent") else []
    seen = zip(observations, options.get("A_dependencies", [factors] * len(observations)), strict=True)
    moved = zip(options.get("B_dependencies", [[f] for f in factors]), options.get("controls", factors), strict=True)
    return GenerativeModel(
        [columns(size, *(states[f] for f in parents), *last) for size, parents in seen],
        [columns(states[f], *(states[p] for p in parents), sizes[c]) for f, (parents, c) in enumerate(moved)],
        [normal(size) for size in observations],
        [columns(size) for size in states],
        R=normal(*states, actions) if reward else None,
        **options,
    )


class Textbook:
    """One row of a model, worked one belief and one action at a time, with the factors in a list."""

    def __init__(self, model, row=0):
        self.model = model
        if model.rows:
            model = model.take(torch.tensor([row]))
        axes = model.distribution_axes()

        def own(arrays, ranks):
            return [array[0] if array.ndim > abs(rank) else array for array, rank in zip(arrays, ranks, strict=True)]

        self.A, self.B = own(model.A, axes["A"]), own(model.B, axes["B"])
        self.C = [c.flatten() for c in model.C]
        self.R = None if model.R is None else model.R.reshape(*model.states, -1)
        self.available = None if model.available is None else model.available.reshape(*model.states, -1)
        self.settings = list(itertools.product(*map(range, model.control_sizes)))

    @staticmethod
    def average(table, belief, parents):
        for factor in reversed(parents):
            table = table @ belief[factor]
        return table

    def transition(self, factor, action):
        return self.B[factor][..., self.settings[action][self.model.controls[factor]]]

    def likelihood(self, modality, action):
        return self.A[modality][..., action] if self.model.action_dependent else self.A[modality]

    def predict(self, belief, action):
        return [self.average(self.transition(f, action), belief, on) for f, on in enumerate(self.model.B_dependencies)]

    def open_loop(self, belief, policy, discount=1.0, beta=1.0, cost=None):
        total = 0
        for time, action in enumerate(policy):
            gain = 0 if cost is None else -cost[action]
            if self.R is not None:
                gain = gain + self.average(self.R[..., action], belief, range(len(belief)))
            belief = self.predict(belief, action)
            for modality, parents in enumerate(self.model.A_dependencies):
                A = self.likelihood(modality, action)
                outcome = self.average(A, belief, parents)
                information = entropy(outcome) - self.average(entropy(A), belief, parents)
                gain = gain + self.C[modality] @ outcome + beta * information
            total = total - discount**time * gain
        return total

    def joint_arrays(self, action):
        """P(s' | s), each P(o | s') and R over joint states, filled in entry by entry."""
        model, states = self.model, list(itertools.product(*map(range, self.model.states)))

        def entry(array, first, state, parents):
            return array[(first, *(state[p] for p in parents))]

        moves = list(enumerate(model.B_dependencies))
        B = [
            [math.prod(entry(self.transition(f, action), t[f], s, on) for f, on in moves) for s in states]
            for t in states
        ]
        A = [
            torch.tensor([[entry(self.likelihood(m, action), o, s, on) for s in states] for o in range(size)])
            for m, (size, on) in enumerate(zip(model.observations, model.A_dependencies, strict=True))
        ]
        return torch.tensor(B), A, self.R[..., action].flatten()

    def closed_loop(self, belief, depth, discount=1.0, beta=1.0, leaves=None):
        arrays = [self.joint_arrays(action) for action in range(self.model.actions)]

        def score(q, action, depth):
            if self.available is not None and q @ (~self.available[..., action]).flatten().double() > 1e-9:
                return math.inf
            if depth == 0:
                return 0.0 if leaves is None else -float((leaves[action] @ q).max())
            B, likelihoods, R = arrays[action]
            prior, total = B @ q, -R @ q
            for A, C in zip(likelihoods, self.C, strict=True):
                total = total - C @ A @ prior - beta * (entropy(A @ prior) - entropy(A) @ prior)
            for columns in itertools.product(*likelihoods) if depth > 1 or leaves else ():
                joint = math.prod(columns) * prior
                if joint.sum() > 0:
                    best = min(score(joint / joint.sum(), u, depth - 1) for u in range(len(arrays)))
                    total = total + discount * joint.sum() * (best if best < math.inf else 0)
            return float(total)

        q = belief[0] if len(belief) == 1 else torch.outer(*belief).flatten()
        return torch.tensor([score(q, action, depth) for action in range(len(arrays))], dtype=torch.float64)


def entropy(p):
    return torch.special.entr(p).sum(0)


@pytest.fixture(autouse=True)
def plain(request, monkeypatch):
    """A kernel is compiled for each structure, so only the file that compares them with the plain path runs them."""
    if request.path.name != "test_compiled.py":
        monkeypatch.setattr("tensegra.inference.open_loop.compiled_step", lambda *arguments: None)
        monkeypatch.setattr("tensegra.inference.filtering.compiled_sequence", lambda *arguments: None)


@pytest.fixture(params=STRUCTURES)
def structure(request):
    return STRUCTURES[request.param]


@pytest.fixture
def jit():
    """`jax.jit`, for what runs once: it compiles in a tenth of the time."""
    quickly = {
        "xla_backend_optimization_level": 0,
        "xla_llvm_disable_expensive_passes": True,
        "xla_cpu_use_fusion_emitters": False,
        "xla_cpu_parallel_codegen_split_count": 1,
    }
    return partial(pytest.importorskip("jax").jit, compiler_options=quickly)


@pytest.fixture
def make_model():
    return random_model


@pytest.fixture
def textbook():
    return Textbook


@pytest.fixture
def make_belief():
    def make(model, *batch):
        return torch.cat([torch.randn(*batch, size, dtype=model.dtype).softmax(-1) for size in model.states], -1)

    return make


@pytest.fixture
def tiger():
    """Actions: listen, open left, open right. The optimal return at discount 0.95 is 19.371."""
    A, B = torch.full((2, 2, 3), 0.5), torch.full((2, 2, 3), 0.5)
    A[..., 0], B[..., 0] = torch.tensor([[0.85, 0.15], [0.15, 0.85]]), torch.eye(2)
    return GenerativeModel(A, B, R=[[-1, -100, 10], [-1, 10, -100]], action_dependent=True)
