"""Forward and backward time of four forms of attention, interleaved, and their peak memory as tokens grow.

Run it on an idle machine: python benchmarks/attention.py
"""

import argparse
import json
import math
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch
from einops import einsum
from rich.console import Console
from rich.table import Table
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from torch.profiler import ProfilerActivity, profile

from tensegra.attention import structural_attention

BATCH, HEADS, ENTITIES, RELATIONS, DIM = 2, 4, 32, 8, 64
Inputs = dict[str, Tensor]
Form = Callable[[Inputs], Tensor]


def draw(tokens: int) -> Inputs:
    """Random inputs. Everything but the graph takes gradients, as in training."""
    learned = {name: torch.randn(BATCH, HEADS, tokens, DIM) for name in "qkv"}
    learned |= {name: torch.randn(BATCH, tokens, ENTITIES).softmax(-1) for name in ("query_binding", "key_binding")}
    learned["strength"] = torch.randn(HEADS, RELATIONS)
    relations = (torch.rand(BATCH, RELATIONS, ENTITIES, ENTITIES) < 0.1).float()
    return {name: tensor.requires_grad_() for name, tensor in learned.items()} | {"relations": relations}


def textbook(x: Inputs) -> Tensor:
    """One token × token bias a relation, then a softmax."""
    bias = x["query_binding"][:, None] @ x["relations"] @ x["key_binding"][:, None].mT
    logits = x["q"] @ x["k"].mT / math.sqrt(DIM) + einsum(x["strength"], bias, "h r, b r q k -> b h q k")
    return logits.softmax(-1) @ x["v"]


def bias_as_mask(x: Inputs) -> Tensor:
    """The cheapest way to an explicit bias: relations are mixed in entity space first."""
    mixed = einsum(x["strength"], x["relations"], "h r, b r i j -> b h i j")
    bias = x["query_binding"][:, None] @ mixed @ x["key_binding"][:, None].mT
    return scaled_dot_product_attention(x["q"], x["k"], x["v"], attn_mask=bias)


def ours(x: Inputs) -> Tensor:
    return structural_attention(
        x["q"],
        x["k"],
        x["v"],
        query_binding=x["query_binding"],
        key_binding=x["key_binding"],
        relations=x["relations"],
        strength=x["strength"],
    )


def unbiased(x: Inputs) -> Tensor:
    return scaled_dot_product_attention(x["q"], x["k"], x["v"])


FORMS: dict[str, Form] = {"textbook": textbook, "attn_mask": bias_as_mask, "ours": ours, "unbiased": unbiased}


def both_passes(form: Form, x: Inputs) -> None:
    torch.autograd.grad(form(x).sum(), [tensor for tensor in x.values() if tensor.requires_grad], allow_unused=True)


def median_seconds(x: Inputs, rounds: int) -> dict[str, float]:
    """Each round runs every form once, so that a change in the machine's load falls on all of them."""
    times: dict[str, list[float]] = {name: [] for name in FORMS}
    for _ in range(1 + rounds):
        for name, form in FORMS.items():
            start = time.perf_counter()
            both_passes(form, x)
            times[name].append(time.perf_counter() - start)
    return {name: statistics.median(seconds[1:]) for name, seconds in times.items()}


def peak_bytes(form: Form, x: Inputs) -> int:
    """The most that torch's allocator holds beyond the inputs, kernels' scratch space included."""
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as recording:
        both_passes(form, x)
    with tempfile.TemporaryDirectory() as folder:
        trace = Path(folder, "trace.json")
        recording.export_chrome_trace(str(trace))
        events = json.loads(trace.read_text())["traceEvents"]
    return max(int(event["args"]["Total Allocated"]) for event in events if event.get("name") == "[memory]")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokens", type=int, default=2048)
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    torch.manual_seed(0)
    x = draw(options.tokens)
    for plain in (textbook, bias_as_mask):
        torch.testing.assert_close(ours(x), plain(x), atol=1e-4, rtol=1e-4)

    seconds = median_seconds(x, options.rounds)
    sizes = [options.tokens // share for share in (8, 4, 2, 1)]
    table = Table("form", "ms", "÷ ours", *(f"MiB at {size:,}" for size in sizes))
    for name, form in FORMS.items():
        peaks = (f"{peak_bytes(form, draw(size)) / 2**20:.1f}" for size in sizes)
        table.add_row(name, f"{1000 * seconds[name]:.0f}", f"{seconds[name] / seconds['ours']:.2f}", *peaks)
    console = Console(highlight=False)
    console.print(f"Batch {BATCH}, {HEADS} heads of {DIM}, {options.tokens:,} tokens, {ENTITIES} entities, ", end="")
    console.print(f"{RELATIONS} relations; CPU threads: {torch.get_num_threads()}", table)
    console.print(f"{seconds['attn_mask'] / seconds['ours']:.2f}× faster than attn_mask (target: at least 2)")
    console.print(f"{seconds['ours'] / seconds['unbiased']:.2f}× the time of unbiased attention (target: at most 1.6)")


if __name__ == "__main__":
    main()
