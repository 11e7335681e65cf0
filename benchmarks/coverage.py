"""How often a study's 95% intervals cover a known gain, by the number of seeds and by how much seeds differ.

Usage: python benchmarks/coverage.py [--seeds 3 5 10] [--shares 0 0.5 0.9 1] [--spreads 0.02 0.15] [--trials 2000]
"""

import math
from argparse import ArgumentParser

import numpy as np

from tensegra.analysis.coverage import measure, normal_gain, share_gain


def main() -> None:
    parser = ArgumentParser(description="Simulate studies with a known gain, and count the intervals that cover it.")
    parser.add_argument("--seeds", type=int, nargs="+", default=[3, 5, 10])
    parser.add_argument("--shares", type=float, nargs="*", default=[0, 0.5, 0.9, 1], help="of the variance, from seeds")
    parser.add_argument("--spreads", type=float, nargs="*", default=[0.02, 0.15], help="of a pooled share, by seed")
    parser.add_argument("--episodes", type=int, default=100)
    parser.add_argument("--trials", type=int, default=2000, help="simulated studies for each row")
    parser.add_argument("--draws", type=int, default=2000, help="of the bootstrap, in each study")
    options = parser.parse_args()
    if min(*options.seeds, options.episodes) < 2 or min(options.trials, options.draws) < 1:
        parser.error("give at least 2 seeds, 2 episodes, 1 trial and 1 draw")
    if not all(0 <= share <= 1 for share in options.shares) or not all(0 <= one <= 0.2 for one in options.spreads):
        parser.error("a share is between 0 and 1, and a spread between 0 and 0.2")

    cases = [(f"a mean; seeds make {share:.0%} of its variance", normal_gain, share) for share in options.shares]
    cases += [(f"pooled shares; seeds move each by ±{spread:g}", share_gain, spread) for spread in options.spreads]
    print(f"| Seeds | {'Gain in':<44} | Percentile | Student | Width ratio |\n|---|---|---|---|---|")
    for seeds in options.seeds:
        for label, simulate, setting in cases:
            generator = np.random.default_rng(0)
            gains = [simulate(generator, seeds, options.episodes, setting) for _ in range(options.trials)]
            found = measure(gains, draws=options.draws)
            figures = f"{found.percentile:10.3f} | {found.student:7.3f} | {found.widening:11.2f}"
            print(f"| {seeds:5} | {label:<44} | {figures} |", flush=True)
    print(f"\nA coverage near 0.95 has a standard error of {math.sqrt(0.95 * 0.05 / options.trials):.3f}.")


if __name__ == "__main__":
    main()
