"""`make gpu`: the GPU tests, a small sweep and the benchmarks on one card, as one table with the card's name.

    python benchmarks/gpu.py [--device cuda:1] [--out FILE] [STAGE...]

Each stage has a process of its own and a time limit, and the limits add up to less than 10 minutes. A stage that fails
or overruns keeps the rows that it has given. The exit status is then 1, as it is if a target is missed. Times are wall
times, each taken after the card has finished. `--device cpu` runs the same stages at small sizes, to try the script.
"""

import os
import pickle
import platform
import signal
import subprocess
import sys
import time
import xml.etree.ElementTree as xml
from argparse import SUPPRESS, ArgumentParser, RawDescriptionHelpFormatter
from collections.abc import Iterator
from contextlib import suppress
from copy import deepcopy
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

import torch
from harness import TENSEGRA, Row, clock_for, prepare, race, seconds_of
from tabulate import tabulate
from torch import Tensor

from tensegra import InputError
from tensegra.devices import select_device

ROOT = Path(__file__).parents[1]
JOB = "env=program agent=workspace trainer.steps=2 trainer.episodes=8 trainer.select_episodes=8 episodes=8"


def tests(device) -> Iterator[Row]:
    """The cases marked `gpu`, which take the first visible card; on the CPU, a few of their twins."""
    chosen = ["-m", "gpu"] if device.type == "cuda" else ["-k", "simulated and test_waiting and transfer"]
    with TemporaryDirectory() as folder:
        report = Path(folder, "report.xml")
        subprocess.run([sys.executable, "-m", "pytest", "-q", "tests/gpu", *chosen, f"--junitxml={report}"], cwd=ROOT)
        cases = list(xml.parse(report).iter("testcase"))
    failed = sum(any(outcome.tag in ("failure", "error") for outcome in case) for case in cases)
    skipped = sum(case.find("skipped") is not None for case in cases)
    yield Row("Tests passed", len(cases) - failed - skipped, "{:.0f}", at_least=1)
    yield Row("Tests failed", failed, "{:.0f}", at_most=0)


def sweep(device) -> Iterator[Row]:
    """Two seeds in each precision, through the command line."""
    with TemporaryDirectory() as folder:
        line = [TENSEGRA, "train", "-m", *JOB.split(), f"device={device}"]
        line += ["seed=0,1", f"precision={','.join(precisions(device))}", f"out={folder}/sweep"]
        seconds = seconds_of(lambda: subprocess.run(line, stdout=subprocess.DEVNULL), time.perf_counter)
        finished = len(list(Path(folder).glob("sweep/*/summary.json")))
    yield Row("Sweep: jobs finished", finished, "{:.0f}", at_least=2 * len(precisions(device)))
    yield Row("Sweep: the whole command", seconds, "{:.0f} s")


def attention(device) -> Iterator[Row]:
    """Both passes. The second row of each pair checks the estimates in `tensegra.attention.forms`."""
    from attention import LARGE, MANY_ENTITIES, Size, draw, in_form, unbiased, work

    from tensegra.attention import structural_attention
    from tensegra.attention.forms import Form

    sizes = [size._replace(batch=4) for size in (*MANY_ENTITIES, LARGE._replace(heads=12, entities=256, relations=2))]
    for size in sizes if device.type == "cuda" else [Size(1, 2, 64, 16, 2, 16)]:
        for dtype in (torch.float32, torch.bfloat16)[: len(precisions(device))]:
            drawn = {name: x for name, x in draw(size).items() if x is not None}
            x = {name: x.detach().to(device, dtype).requires_grad_(x.requires_grad) for name, x in drawn.items()}
            ours = work(structural_attention, x)
            forms = {form.name.lower(): in_form(form, ours) for form in (Form.EXPLICIT, Form.FOLDED)}
            one, other = (torch.cat([part.flatten() for part in run()]).float() for run in forms.values())
            assert (one - other).norm() < (1e-3 if dtype == torch.float32 else 0.1) * other.norm()
            works = {"ours": ours, "unbiased": work(unbiased, x | {"allowed": None}), **forms}
            times = race(works, clock=clock_for(device))
            name = f"Attention, {size.heads} heads, {size.tokens:,} tokens, {size.entities} entities, {str(dtype)[6:]}"
            yield Row(f"{name}: time over unbiased", times.ratio("ours", "unbiased"))
            best, most = min(forms, key=times.__getitem__), 1.2 if device.type == "cuda" else None
            yield Row(f"{name}: time over the faster form, {best}", times.ratio("ours", best), at_most=most)


def add(a: Tensor, b: Tensor) -> Tensor:
    return a + b


def smaller(a: Tensor, b: Tensor) -> Tensor:
    return torch.minimum(a, b)


def problems(device) -> Iterator[Row]:
    """Shortest distances with tensor operations: 32 microsteps of sampled moves, on the device and on the host."""
    from problems import example

    from tensegra import Problem
    from tensegra.agents import WorkspaceAgent
    from tensegra.problems import ProblemEnv
    from tensegra.rollout import Episodes, rollout

    rng, (batch, nodes) = Random(0), (32, 256) if device.type == "cuda" else (4, 16)
    train, test = ([example(rng, size) for _ in range(count)] for size, count in ((8, 20), (nodes, batch)))
    env = ProblemEnv(Problem([add, smaller], train, test), max_steps=32)
    assert env.on_device(env.reset(Episodes.range(batch)), device) is not None
    agent = WorkspaceAgent(env.spec).eval()
    copy = deepcopy(agent).to(device)

    def play(player, **options):
        return torch.no_grad()(lambda: rollout(env, player, Episodes.range(batch), explore=True, **options))

    works = {"device": play(copy), "host": play(copy, watch=lambda step: None), "cpu": play(agent)}
    # A card sums in no fixed order, so the two may sample a few moves differently.
    commits = (works[name]().metrics["commits"].sum() for name in ("device", "host"))
    torch.testing.assert_close(*commits, atol=0, rtol=0.05)
    times, name = race(works, rounds=3, clock=clock_for(device)), f"env=problem, {batch} graphs of {nodes} nodes"
    yield Row(f"{name}: speed against stepping on the host", times.ratio("host", "device"))
    yield Row(f"{name}: speed against one CPU thread", times.ratio("cpu", "device"))


def training(device) -> Iterator[Row]:
    """An imitation update on programs, of the default workspace agent and of a wide one."""
    from compilation import updater

    from tensegra.agents import WorkspaceAgent, WorkspaceConfig
    from tensegra.envs.program import ProgramConfig, ProgramEnv
    from tensegra.runs import accelerate

    env = ProgramEnv(ProgramConfig(curriculum=0))
    for width in (WorkspaceConfig().width, 384) if device.type == "cuda" else (24,):
        agents = {"cpu": WorkspaceAgent(env.spec, WorkspaceConfig(width=width))}
        for precision in precisions(device):
            agents[precision] = deepcopy(agents["cpu"]).to(device)
            accelerate(agents[precision], precision=precision)
        works = {name: updater(env, agent, 32 if device.type == "cuda" else 2) for name, agent in agents.items()}
        times = race(works, rounds=3, clock=clock_for(device))
        for precision in list(agents)[1:]:
            name = f"An update at width {width}, {precision}: speed against one CPU thread"
            yield Row(name, times.ratio("cpu", precision))


def compilation(device) -> Iterator[Row]:
    from compilation import compiled

    return compiled(["workspace"], device)


def precisions(device):
    halves = device.type == "cpu" or torch.cuda.is_bf16_supported(including_emulation=False)
    return ("fp32", "bf16") if halves else ("fp32",)


LIMITS = {tests: 220, sweep: 60, attention: 40, problems: 40, training: 60, compilation: 150}
"""Seconds, on a card."""
STAGES = {stage.__name__: stage for stage in LIMITS}


def rows_of(name, device) -> Iterator[Row]:
    """Run a stage in a process group of its own, so that its children end with it."""
    limit, variables = LIMITS[STAGES[name]] if device.type == "cuda" else None, dict(os.environ)
    if device.index is not None and device.type == "cuda":
        visible = variables.get("CUDA_VISIBLE_DEVICES")
        variables["CUDA_VISIBLE_DEVICES"] = visible.split(",")[device.index] if visible else str(device.index)
    with TemporaryDirectory() as folder:
        (file := Path(folder, "rows")).touch()
        line = [sys.executable, __file__, name, f"--device={device.type}", f"--rows={file}"]
        process = subprocess.Popen(line, env=variables, stdout=sys.stderr, start_new_session=True)
        try:
            fault = "failed" if process.wait(limit) else None
        except subprocess.TimeoutExpired:
            fault = f"overran {limit} s"
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        with file.open("rb") as rows, suppress(EOFError):
            while True:
                yield pickle.load(rows)
    if fault:
        yield Row(f"The stage {name} {fault}; stages that did not finish", 1, "{:.0f}", at_most=0)


def main():
    parser = ArgumentParser(description=__doc__, formatter_class=RawDescriptionHelpFormatter)
    parser.add_argument("stages", nargs="*", metavar="STAGE", help=", ".join(STAGES))
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--out", type=Path, default=Path("outputs", time.strftime("gpu-%Y%m%d-%H%M%S.md")))
    parser.add_argument("--rows", type=Path, help=SUPPRESS)
    options = parser.parse_args()
    if unknown := set(options.stages) - set(STAGES):
        parser.error(f"there is no stage {min(unknown)}; choose from {', '.join(STAGES)}")
    if options.device.startswith("cuda") and not torch.cuda.is_available():
        why = "is built without CUDA" if torch.version.cuda is None else "sees no card"
        sys.exit(f"This needs a CUDA device, and torch {torch.__version__} {why}. To try the script, add --device cpu.")
    try:
        device = select_device(options.device)
    except InputError as error:
        parser.error(str(error))
    if options.rows:
        prepare()
        with options.rows.open("wb", buffering=0) as file:
            for row in STAGES[options.stages[0]](device):
                file.write(pickle.dumps(row))
        return 0
    if options.out.exists():
        parser.error(f"{options.out} exists; choose another --out")
    options.out.parent.mkdir(parents=True, exist_ok=True)

    start = time.perf_counter()
    rows = [row for name in options.stages or STAGES for row in rows_of(name, device)]
    card = torch.cuda.get_device_name(device) if device.type == "cuda" else f"No card: an {platform.machine()} CPU"
    most = 600 if device.type == "cuda" else None
    rows.append(Row("The whole run", time.perf_counter() - start, "{:.0f} s", at_most=most))
    cells, headings = [(row.name, *row.cells) for row in rows], ("Measure", "Figure", "Target", "Verdict")
    page = f"# {card}, torch {torch.__version__}\n\n{tabulate(cells, headings, 'github', disable_numparse=True)}\n"
    print(page)
    options.out.write_text(page, encoding="utf-8")
    print(f"Written to {options.out}")
    return int(not all(row.met for row in rows))


if __name__ == "__main__":
    sys.exit(main())
