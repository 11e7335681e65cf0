"""One sweep three ways: in series, through joblib, and through joblib with a SIGKILL half way and a repeat.

Run `python benchmarks/sweep.py` on an idle machine. It fails unless all three leave the same weights and records, and
prints how many times faster joblib is. Each time is that of a whole command, with its imports.
"""

import os
import signal
import subprocess
import sys
import time
from argparse import ArgumentParser
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

from harness import seconds_of

from tensegra.runs.sweeps import read_jobs

JOB = "env=program agent=workspace trainer.episodes=16 trainer.select_episodes=16 episodes=32 save_every.steps=2"
RESULTS = ("checkpoint/model.safetensors", "episodes.csv", "curve.jsonl", "summary.json")
MAIN = "import sys; from tensegra.cli import main; sys.exit(main())"


def start(out, overrides):
    line = [sys.executable, "-c", MAIN, "train", "-m", *JOB.split(), "device=cpu", *overrides, f"out={out}"]
    with out.with_suffix(".log").open("a") as log:
        return subprocess.Popen(line, stdout=log, stderr=log, start_new_session=True)


def timed(out, overrides):
    command = start(out, overrides)
    try:
        seconds = seconds_of(command.wait, time.perf_counter)
        if command.returncode:
            sys.exit(out.with_suffix(".log").read_text())
    finally:
        command.terminate()
    return seconds


def kill_half_way(out, overrides, jobs):
    """Kill the command and its workers at once, as a lost machine would, while a job has a state to resume from."""
    command = start(out, overrides)
    try:
        while len(list(out.glob("*/summary.json"))) < jobs // 2 or not resumable(out):
            if command.poll() is not None:
                sys.exit(f"the sweep ended before it could be killed:\n{out.with_suffix('.log').read_text()}")
            time.sleep(0.1)
    finally:
        if command.poll() is None:
            os.killpg(command.pid, signal.SIGKILL)
            command.wait()
    time.sleep(1)  # For the workers' locks to go.
    return Counter(job.state.value for job in read_jobs(out))


def resumable(out):
    return [state for state in out.glob("*/state.safetensors") if not state.with_name("summary.json").exists()]


def results(out):
    return {(job.folder, file): (out / job.folder / file).read_bytes() for job in read_jobs(out) for file in RESULTS}


def main():
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=24)
    parser.add_argument("--steps", type=int, default=16, help="updates in each job")
    parser.add_argument("--workers", type=int, default=2)
    options = parser.parse_args()
    sweep = [f"seed=range({options.jobs})", f"trainer.steps={options.steps}"]
    joblib = [*sweep, "launcher=joblib", f"launcher.n_jobs={options.workers}"]

    with TemporaryDirectory() as scratch:
        serial, parallel, killed = (Path(scratch, name) for name in ("serial", "parallel", "killed"))
        in_series, in_parallel = timed(serial, sweep), timed(parallel, joblib)
        print(f"{options.jobs} jobs in series: {in_series:.1f} s. On {options.workers} workers: {in_parallel:.1f} s.")
        print(f"joblib is {in_series / in_parallel:.2f} times as fast.")

        states = kill_half_way(killed, joblib, options.jobs)
        print(f"Killed with {', '.join(f'{count} {state}' for state, count in states.items())}.")
        print(f"{len(resumable(killed))} had a state to resume from. The repeat took {timed(killed, joblib):.1f} s.")

        expected = results(serial)
        for out in (parallel, killed):
            if differing := sorted({place for place, _ in results(out).items() ^ expected.items()}):
                sys.exit(f"the {out.name} sweep differs from the serial one in {differing}")
        print(f"All {len(expected)} files of weights and records are identical in the three sweeps.")


if __name__ == "__main__":
    main()
