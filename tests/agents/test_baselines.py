import math
from dataclasses import replace

import pytest
import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import normalize
from torch.utils import _pytree as pytree
from torch.utils.flop_counter import FlopCounterMode

from tensegra import InputError
from tensegra.agents import GRUAgent, WorkspaceAgent
from tensegra.agents.baseline import AimedGraphInput, PlainAttention
from tensegra.agents.gru import GRUCell
from tensegra.attention import DensePointer, reference_attention
from tensegra.batches import take
from tensegra.envs.program import ProgramConfig, ProgramEnv
from tensegra.registry import Kind, build
from tensegra.rollout import Context, Episodes, Observation, Site, Spec
from tensegra.workspace.attention import HistoryAttention, remember

FLAT = Spec(features=5, operations=("a", "b", "c"))
PROGRAM = ProgramEnv(ProgramConfig(operations=(1, 6)))
BASELINES = ("gru", "transformer")
NEURAL = ("workspace", *BASELINES)


def make(name, spec, **options):
    return build(Kind.AGENT, {"name": name, "width": 24, **options}, spec=spec).eval()


def flat(steps, batch=3):
    return [Observation(torch.randn(batch, 1, 5), torch.ones(batch, 1, dtype=torch.bool)) for _ in range(steps)]


def program(steps, episodes=None):
    return [PROGRAM.observe(PROGRAM.reset(episodes or Episodes.range(3)))] * steps


def play(agent, observations, memory=None, start=0, site=lambda microstep, name, value: value):
    for microstep, observation in enumerate(observations, start):
        context = Context(microstep, lambda *_: None, lambda name, value, at=microstep: site(at, name, value))
        decision = agent.act(observation, memory, context)
        memory = decision.memory
    return decision


def test_the_cell_is_torchs_gru():
    ours, theirs = GRUCell(6), nn.GRUCell(6, 6)
    pairs = (("ih", ours.input), ("hh", ours.state))
    theirs.load_state_dict({f"{n}_{side}": w for side, layer in pairs for n, w in layer.named_parameters()})
    x, state = torch.randn(2, 4, 6)
    torch.testing.assert_close(ours(x, state), theirs(x, state))


def test_the_past_is_the_first_row_and_the_latest():
    past, kept = None, []
    for time in range(7):
        past = remember(past, torch.tensor([float(time)]), span=2)
        kept.append(past[:, 0].tolist())
    assert kept[2:] == [[0, 1, 2], [0, 1, 2, 3], [0, 2, 3, 4], [0, 3, 4, 5], [0, 4, 5, 6]]


@pytest.mark.parametrize("now", [0, 3, 4, 9])
def test_history_is_structural_attention_over_the_graph_of_time(now):
    span, layer = 3, HistoryAttention(8, 3)
    for weight in (layer.age, layer.first):
        nn.init.normal_(weight)
    inputs, x, past = torch.randn(now + 1, 2, 1, 8), torch.randn(2, 1, 8, requires_grad=True), None
    for row in inputs:
        past = layer.prepare(row, None, past)

    time = torch.arange(now + 1)
    age = time[:, None] - time
    relations = torch.stack([*(age == each for each in range(span + 1)), (time == 0).expand_as(age)]).float()
    rows = torch.cat([layer.prepare(row, None, None) for row in inputs], 2).expand(-1, layer.heads, -1, -1)
    places = torch.eye(now + 1).expand(2, -1, -1)
    mixed, _ = reference_attention(
        layer.query(x).view(2, layer.heads, 1, -1),
        *rows.chunk(2, -1),
        query_binding=places[:, -1:],
        key_binding=places,
        relations=relations[None],
        strength=torch.cat([layer.age, layer.first], 1),
        allowed=(time == 0) | (now - time <= span),
        length_scaled=True,
    )
    found, expected = layer(x, past), layer.output(mixed.reshape(2, 1, -1))
    torch.testing.assert_close(found, expected)
    wanted = (x, layer.age, layer.first, layer.row.weight)
    torch.testing.assert_close(*(torch.autograd.grad(out.square().sum(), wanted) for out in (found, expected)))


def test_cached_attention_is_causal_attention_with_rotary_positions():
    layer, x, cache = PlainAttention(8, 1), torch.randn(5, 8), None
    for time, row in enumerate(x):
        found, cache = layer.back(row[None, None], cache, time, span=8)
    q, k, v = layer.qkv(x).chunk(3, -1)
    turn = torch.exp(1j * (4 - torch.arange(5))[:, None] * 1000 ** -(torch.arange(4) / 4))
    logits = (torch.complex(*q[-1].chunk(2)) * torch.complex(*k.chunk(2, -1)).conj() * turn).real.sum(1)
    torch.testing.assert_close(found[0, 0], layer.output((logits / math.sqrt(8)).softmax(0) @ v))


def test_each_token_carries_its_operands_keys():
    state = PROGRAM.reset(Episodes.range(4))
    observation, layout, reader = PROGRAM.observe(state), state.layout, AimedGraphInput(PROGRAM.spec, 16, 2)
    features = reader.features(observation)
    codes = normalize(reader.code(observation.keys), dim=-1)
    operands = codes[torch.arange(4)[:, None, None], layout.operands] * (layout.operands >= 0)[..., None]
    real = layout.node >= 0
    torch.testing.assert_close(features[real][:, :-1], torch.cat([codes, operands.flatten(2)], -1)[real])
    assert torch.equal(features[..., -1] > 0.9, real)


def test_aimed_heads_start_by_finding_operands():
    state = PROGRAM.reset(Episodes.range(4))
    observation, reader, layer = PROGRAM.observe(state), AimedGraphInput(PROGRAM.spec, 144, 6), PlainAttention(144, 6)
    reader.aim(layer)
    q, k, _ = layer.qkv(reader(reader.features(observation))).unflatten(-1, (3, 6, -1)).unbind(2)
    logits = torch.einsum("bqhd, bkhd -> bqhk", q, k).masked_fill(~observation.present[:, None, None], -torch.inf)
    operands = state.layout.operands
    assert torch.equal(logits.argmax(-1)[..., :3][operands >= 0], operands[operands >= 0])


@pytest.mark.parametrize("name", BASELINES)
def test_a_baseline_declares_the_workspace_agents_inputs_and_points_anywhere(name):
    agent = make(name, PROGRAM.spec)
    assert agent.contract.inputs == WorkspaceAgent(PROGRAM.spec).contract.inputs
    (observation,) = program(1)
    pointer = play(agent, [observation]).policy.pointer
    assert isinstance(pointer, DensePointer)
    assert torch.equal(pointer.logits[:, 0, 0].isfinite(), observation.present)


@pytest.mark.parametrize("name", BASELINES)
def test_one_candidates_return_reaches_the_others_and_stays(name):
    agent, (quiet,) = make(name, PROGRAM.spec), program(1)
    arrived = torch.zeros_like(quiet.present)
    arrived[:, 0] = True
    returns = replace(quiet.returns, arrived=arrived, content=quiet.returns.content + arrived[..., None])
    told, untold = (play(agent, [first, quiet]).policy for first in (replace(quiet, returns=returns), quiet))
    assert ((told.operation - untold.operation)[:, 1].abs().amax(1) > 1e-4).all()


@pytest.mark.parametrize("name", BASELINES)
def test_padding_and_the_rest_of_the_batch_change_nothing(name):
    agent, batch = make(name, PROGRAM.spec), program(2, Episodes.range(6))
    sizes = batch[0].present.sum(1)
    size, row = sizes.min(0)
    assert size < sizes.max()
    together, alone = play(agent, batch), play(agent, program(2, Episodes.range(1, start=int(row))))
    torch.testing.assert_close(together.policy.operation[row, :size], alone.policy.operation[0])
    torch.testing.assert_close(together.policy.entropy()[row], alone.policy.entropy()[0])
    assert together.flops[row] == alone.flops[0]


@pytest.mark.parametrize(
    ("name", "spec", "inputs"),
    [*((name, FLAT, flat) for name in NEURAL), *((name, PROGRAM.spec, program) for name in BASELINES)],
)
class TestInEachKindOfEnvironment:
    def test_memory_can_be_branched(self, name, spec, inputs):
        agent, observations, rows = make(name, spec), inputs(3), torch.tensor([2, 0, 0])
        memory = take(play(agent, observations[:2]).memory, rows)
        branched = play(agent, [take(observations[2], rows)], memory, start=2)
        real, expected = branched.policy.present, play(agent, observations).policy.operation[rows]
        torch.testing.assert_close(branched.policy.operation[real], expected[real])

    def test_flops_are_what_torch_counts(self, name, spec, inputs):
        agent = make(name, spec, depth=2)
        observations = flat(3, batch=1) if spec is FLAT else program(3, Episodes.range(1))
        for start in (0, 2):
            memory = play(agent, observations[:start]).memory if start else None
            with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
                decision = play(agent, observations[start : start + 1], memory, start)
            critic = 2 * 24 * 25 * observations[0].present.sum()
            assert decision.flops.item() == counter.get_total_flops() - critic

    def test_the_sites_are_passed_and_heeded(self, name, spec, inputs):
        agent, observations, passed = make(name, spec), inputs(1), []
        intact = play(agent, observations, site=lambda _, site, value: passed.append(site) or value)
        assert tuple(passed) == agent.sites
        for chosen in (Site.TOKENS, Site.WORKSPACE):
            changed = play(agent, observations, site=lambda _, site, value, at=chosen: -value if site == at else value)
            assert not torch.allclose(changed.policy.operation, intact.policy.operation)


@pytest.mark.parametrize("name", ["workspace", "transformer"])
def test_memory_stops_growing_and_keeps_the_first_observation(name):
    agent, observations = (
        make(name, FLAT, history=2, depth=1, **{"compute": "fixed"} if name == "workspace" else {}),
        flat(8),
    )
    early, late = play(agent, observations[:4]), play(agent, observations)
    shapes = [[leaf.shape for leaf in pytree.tree_leaves(d.memory) if leaf is not None] for d in (early, late)]
    assert shapes[0] == shapes[1]
    for time, matters in ((0, True), (4, False), (5, True)):
        other = play(agent, [*observations[:time], *flat(1), *observations[time + 1 :]])
        assert torch.equal(other.policy.operation, late.policy.operation) != matters
    assert any("first observation and the last 2" in prior for prior in agent.contract.priors)


def test_a_critic_changes_no_other_initial_weight():
    def weights(**options):
        torch.manual_seed(0)
        return make("workspace", PROGRAM.spec, **options).state_dict()

    plain, with_critic = weights(), weights(critic=True)
    assert {name.partition(".")[0] for name in with_critic.keys() - plain.keys()} == {"critic"}
    torch.testing.assert_close({name: with_critic[name] for name in plain}, dict(plain))


def test_candidates_with_no_graph_are_served_too():
    spec = Spec(features=5, operations=("a", "b"), arities=(0, 1), key_width=4, gated=True)
    observation = Observation(torch.randn(2, 3, 5), torch.tensor([[True, True, False]] * 2), torch.randn(2, 3, 4))
    for name in NEURAL:
        policy = play(make(name, spec), [observation] * 2).policy
        assert policy.pointer.mode().max() < 2


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("gru", {"width": 0}, "width must be between"),
        ("transformer", {"heads": 5}, "24 is not a multiple of 10"),
        ("transformer", {"history": 10**6}, "history must be between"),
        ("workspace", {"transitions": "learned"}, "has no returns"),
    ],
)
def test_bad_options_are_refused_by_name(name, options, message):
    with pytest.raises(InputError, match=message):
        make(name, FLAT, **options)


def test_a_graph_with_no_keys_is_refused():
    with pytest.raises(InputError, match="no identity keys"):
        GRUAgent(replace(PROGRAM.spec, key_width=0))
