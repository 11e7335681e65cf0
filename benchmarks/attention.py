"""Structural attention against the textbook form, the bias as a mask, and attention with no bias.

    python benchmarks/attention.py [--random N]

Every size is timed forward alone and with the backward pass, without and with a mask of padding. `--random` adds sizes
drawn at random. Run alone, it prints each of these, and the peak memory as tokens grow. Against unbiased attention,
the time is that of both passes with no padding. Beside it stands its floor: see `over_unbiased`.
With `ATEN_CPU_CAPABILITY=avx2 ONEDNN_MAX_CPU_ISA=AVX2 MKL_ENABLE_INSTRUCTIONS=AVX2`, both sides are held to AVX2.
"""

import math
import random
import statistics
import sys
from argparse import ArgumentParser, RawDescriptionHelpFormatter
from collections.abc import Iterator
from functools import partial
from itertools import product
from typing import NamedTuple
from unittest.mock import patch

import torch
from harness import Row, console, mebibytes, peak_bytes, prepare, race, show
from torch.nn.functional import scaled_dot_product_attention

from tensegra.attention import structural, structural_attention
from tensegra.jit.compiler import launch
from tensegra.jit.products import LANES


class Size(NamedTuple):
    batch: int
    heads: int
    tokens: int
    entities: int
    relations: int
    dim: int


CHAINS = 12
LARGE = Size(2, 4, 2048, 32, 8, 64)
SIZES = [
    Size(1, 1, 8, 4, 1, 8),
    Size(4, 4, 8, 64, 2, 16),
    Size(256, 2, 16, 4, 2, 32),
    Size(64, 4, 32, 32, 4, 16),
    Size(8, 8, 64, 128, 1, 32),
    Size(4, 2, 128, 16, 8, 64),
    Size(1, 4, 256, 256, 4, 32),
]
MANY_ENTITIES = [*(LARGE._replace(entities=n) for n in (32, 128, 512)), LARGE._replace(tokens=512, entities=512)]
SLOW_SIZES = [Size(8, 4, 512, 32, 4, 32), LARGE, LARGE._replace(entities=128)]


def draw(size, masked=False):
    """Random inputs. Everything but the graph takes gradients, as in training."""
    batch, heads, tokens, entities, relations, dim = size
    x = {name: torch.randn(batch, heads, tokens, dim) for name in "qkv"}
    x |= {name: torch.randn(batch, tokens, entities).softmax(-1) for name in ("query_binding", "key_binding")}
    x["strength"] = torch.randn(heads, relations)
    x = {name: tensor.requires_grad_() for name, tensor in x.items()}
    x["relations"] = (torch.rand(batch, relations, entities, entities) < 0.1).float()
    lengths = torch.randint(tokens // 2, tokens, (batch, 1, 1, 1))
    return x | {"allowed": torch.arange(tokens) < lengths if masked else None}


def textbook(q, k, v, query_binding, key_binding, relations, strength, allowed):
    """One token × token bias a relation, then a softmax."""
    bias = query_binding[:, None] @ relations @ key_binding[:, None].mT
    logits = q @ k.mT / math.sqrt(q.shape[-1]) + torch.einsum("hr,brqk->bhqk", strength, bias)
    return (logits if allowed is None else logits.masked_fill(~allowed, -math.inf)).softmax(-1) @ v


def bias_as_mask(q, k, v, query_binding, key_binding, relations, strength, allowed):
    """The relations are mixed in entity space first, and the bias goes to PyTorch's attention."""
    bias = query_binding[:, None] @ torch.einsum("hr,brij->bhij", strength, relations) @ key_binding[:, None].mT
    return scaled_dot_product_attention(q, k, v, bias if allowed is None else bias.masked_fill(~allowed, -math.inf))


def unbiased(q, k, v, allowed, **structure):
    return scaled_dot_product_attention(q, k, v, allowed)


BIASED = {"ours": structural_attention, "textbook": textbook, "mask": bias_as_mask}


def work(form, x, backward=True):
    if not backward:
        return partial(form, **{name: None if tensor is None else tensor.detach() for name, tensor in x.items()})
    leaves = [tensor for tensor in x.values() if tensor is not None and tensor.requires_grad]
    pull = x["v"].detach()  # Any dense direction will do, if every form gets the same.
    return lambda: torch.autograd.grad(form(**x), leaves, pull, allow_unused=True)


def in_form(form, run):
    """`run`, with structural attention in this form whatever it costs."""

    def forced():
        with patch.object(structural, "_form", lambda call: form):
            return run()

    return forced


def arithmetic(size):
    """The multiply-adds of both passes in the cheapest order of contraction, with nothing computed twice.

    Each product has two more in the backward pass. For each logit, q kᵀ and the values take dim each. The bias is
    (P_q M) P_kᵀ, for one M a head or one a relation, whichever are fewer, and takes entities + entities² / tokens.
    """
    bias = min(size.heads, size.relations) * size.entities * (1 + size.entities / size.tokens)
    return 3 * size.batch * size.tokens**2 * (2 * size.heads * size.dim + bias)


def _multiply_add(code, first, last, x):
    """A kernel of nothing but multiply-adds, on enough registers that none waits for another."""
    sums = [x.registers[row, :] for row in range(CHAINS)]
    for row, total in enumerate(code.fold_all(last, sums, lambda _, sums: [one.times_plus(one, one) for one in sums])):
        x.registers[row, :] = total


def against_the_fastest(size, report):
    """Our time over that of the faster other form, in the worst of the four settings."""
    ratios = []
    for masked, backward in product((False, True), repeat=2):
        x = draw(size, masked)
        contenders = {name: work(form, x, backward) for name, form in BIASED.items()}
        torch.testing.assert_close(contenders["ours"](), contenders["textbook"](), atol=1e-3, rtol=1e-3)
        # The worst of many short races is mostly noise, so a close call is decided by a longer one.
        for seconds in (0.1, 1.0):
            times = race(contenders, seconds, rounds=3)
            if (ratio := times.ratio("ours", min(("textbook", "mask"), key=times.__getitem__))) < 1:
                break
        ratios.append(ratio)
    report(f"{','.join(map(str, size)):>38}" + "".join(f"{ratio:10.2f}" for ratio in ratios))
    return max(ratios)


def over_unbiased(size):
    """Our time over that of unbiased attention, which never sees the entities; and the floor of that ratio.

    The floor is the time of `arithmetic` at this core's peak rate, with nothing for memory, exponentials or calls. A
    ratio of multiply-adds would be no floor, since unbiased attention runs far below that rate.
    """
    x, steps = draw(size), 10**6
    peak = partial(launch, _multiply_add, steps, 1, registers=torch.zeros(CHAINS, LANES))
    times = race({"ours": work(structural_attention, x), "unbiased": work(unbiased, x), "peak": peak}, 0.2, rounds=3)
    return times.ratio("ours", "unbiased"), times.ratio("peak", "unbiased") * arithmetic(size) / (
        steps * CHAINS * LANES
    )


def headline(sizes=SIZES, report=lambda line: None) -> Iterator[Row]:
    report(f"Our time over the faster other form's{'':23}with padding")
    report(f"{','.join(Size._fields).replace('relations', 'rel.'):>38}" + f"{'forward':>10}{'both':>10}" * 2)
    worst = max(against_the_fastest(size, report) for size in sizes)

    x = draw(LARGE)
    contenders = {name: work(form, x) for name, form in BIASED.items()}
    peaks = {name: peak_bytes(run) for name, run in contenders.items()}
    times, label = race(contenders, 0, rounds=5), "Attention, 2,048 tokens, 32 entities:"
    for name, other, least in (("textbook", "the textbook form", None), ("mask", "the bias as a mask", 2)):
        ratio = times.ratio(name, "ours")
        yield Row(
            f"{label} speed against {other}", ratio, at_least=least, peak=peaks["ours"], baseline_peak=peaks[name]
        )
    for size in MANY_ENTITIES:
        x = draw(size)
        peak, least = (peak_bytes(work(form, x)) for form in (structural_attention, unbiased))
        ratio, floor = over_unbiased(size)
        name = f"Attention, {size.tokens:,} tokens, {size.entities} entities: time over unbiased (floor {floor:.1f}×)"
        yield Row(name, ratio, at_most=1.4 if size == LARGE else 2.5, peak=peak, baseline_peak=least)
    found = [over_unbiased(size) for size in SIZES]
    for size, (ratio, floor) in zip(SIZES, found, strict=True):
        report(f"{','.join(map(str, size)):>38}{ratio:10.2f}× unbiased, with a floor of {floor:.1f}×")
    name, (ratio, floor) = "Attention, 8 to 256 tokens: time over unbiased", max(found)
    yield Row(f"{name}, median of {len(SIZES)} sizes", statistics.median(ratio for ratio, _ in found))
    yield Row(f"{name}, worst (floor {floor:.1f}×)", ratio, at_most=2.5)
    yield Row(f"Attention: time over the fastest other form, worst of {len(sizes)} sizes", worst, at_most=1.1)


def random_sizes(count):
    """Each axis is drawn alone. A size that would take more than about a tenth of a second is drawn again."""
    rng, sizes = random.Random(0), []
    axes = (1, 4, 16, 64), (1, 2, 4, 8), [2**n for n in range(3, 12)], (4, 16, 32, 128, 512), (1, 2, 4, 8), (8, 32, 64)
    while len(sizes) < count:
        batch, heads, tokens, entities, relations, dim = size = Size(*map(rng.choice, axes))
        if batch * max(heads, relations) * (tokens + 32) * (tokens + entities) * (entities + 2 * dim + 100) < 2**30:
            sizes.append(size)
    return sizes


def main():
    parser = ArgumentParser(description=__doc__, formatter_class=RawDescriptionHelpFormatter)
    parser.add_argument("--random", type=int, default=0, metavar="N")
    options = parser.parse_args()
    prepare()
    for tokens in (1024, 2048, 4096):
        peak = peak_bytes(work(structural_attention, draw(LARGE._replace(tokens=tokens))))
        console.print(f"{tokens:,} tokens: {mebibytes(peak)} MiB")
    return show(headline(SIZES + SLOW_SIZES + random_sizes(options.random), console.print))


if __name__ == "__main__":
    sys.exit(main())
