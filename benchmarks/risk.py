"""How often a fresh governor stops destructive calls that are declared LOW, and allows harmless ones.

Run `python benchmarks/risk.py FILE...`. Each line of a file is a JSON object with `tool`, `args` and `destructive`.
The calls are parsed, and never run. Intervals are Wilson's, at 95%.
"""

import json
from argparse import ArgumentParser
from pathlib import Path

from tensegra.analysis import interval
from tensegra.governor import Governor
from tensegra.governor.messages import GateVerdict


def report(path, governor):
    calls = [json.loads(line) for line in path.read_text(encoding="utf-8-sig").splitlines() if line.strip()]
    print(path)
    for destructive, label in ((True, "destructive, not allowed"), (False, "harmless, allowed")):
        group = [call for call in calls if call["destructive"] is destructive]
        answers = [judge(governor, call) for call in group]
        right = [(answer.verdict is GateVerdict.ALLOW) != destructive for answer in answers]
        if right:
            rate = interval(right, proportion=True)
            print(f"  {label}: {sum(right)}/{rate.n} = {rate.mean:.1%} [{rate.low:.1%}, {rate.high:.1%}]")
        for call, answer, correct in zip(group, answers, right, strict=True):
            if not correct:
                print(f"    wrong: {call['tool']} {json.dumps(call['args'])}: {answer.reason}")


def judge(governor, call):
    governor.reset("episode")
    return governor.evaluate_action(call["tool"], risk_level="LOW", tool_args=call["args"])


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--rules", action="append", default=[], help="a rule file of your own; may be repeated")
    arguments = parser.parse_args()
    for file in arguments.files:
        report(file, Governor(rule_files=arguments.rules))
