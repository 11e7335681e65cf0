"""One microstep's proposals in words, each with its verdict and with what the oracle makes of it."""

from collections.abc import Sequence
from typing import Any

import torch

from tensegra.rollout import Action, Env, Microstep, Oracle
from tensegra.rollout.captions import proposal_text
from tensegra.rollout.review import judge
from tensegra.symbolic import Verdict
from tensegra.workspace import Policy

_IDLE = "wait"
"""Among several candidates, an operation of this name is as good as no proposal."""
_MOST_OPTIONS = 12
_VERDICTS = {verdict.value: verdict.name.lower().replace("_", " ") for verdict in Verdict}


def decisions(env: Env, step: Microstep, names: Sequence[str]) -> list[dict[str, Any]]:
    """For each candidate that acted, or that should have. The judge is the one that the locate audit uses."""
    action, state, policy = step.action, step.moment.state, step.decision.policy
    present, verdicts = step.observation.present[0], env.observe(step.transition.state).verdicts
    wrong = omitted = torch.zeros_like(present)
    if isinstance(env, Oracle):
        review = judge(env, state, action)
        wrong, omitted, taught = review.wrong[0], review.omitted[0], env.labels(state).action()
    found = []
    for token in (present & (action.commit[0] | wrong | omitted)).nonzero()[:, 0].tolist():
        entry: dict[str, Any] = {"candidate": token, "proposal": _words(env, action, token, names)}
        if wrong[token] or omitted[token]:
            entry |= {"error": "wrong" if wrong[token] else "omitted", "oracle": _words(env, taught, token, names)}
            if review.stops is not None and review.stops[0, token]:  # Whether to stop is part of this decision.
                for side, stop in (("proposal", action.stop), ("oracle", taught.stop)):
                    entry[side] = ", then ".join(filter(None, [entry[side], "stop" * bool(stop)]))
        elif not entry["proposal"]:
            continue
        if verdicts is not None and action.commit[0, token]:
            entry["verdict"] = _VERDICTS.get(int(verdicts[0, token]), str(int(verdicts[0, token])))
        if isinstance(policy, Policy) and env.spec.gated:
            entry["readiness"] = round(float(policy.gate.marginal()[0, token].nan_to_num()), 2)
        found.append(entry)
    return found


def options(env: Env, step: Microstep) -> dict[str, list[tuple[str, float | None]]]:
    """In a flat action space, the policy's probability for each of its likeliest operations."""
    policy = step.decision.policy
    if not isinstance(policy, Policy) or policy.operation.shape[1] != 1:
        return {}
    chances = policy.operation[0, 0].softmax(0).nan_to_num()
    likeliest = sorted(chances.topk(min(len(chances), _MOST_OPTIONS)).indices.tolist())
    return {
        "policy": [(env.spec.operations[operation], round(float(chances[operation]), 3)) for operation in likeliest]
    }


def first_error(frames: Sequence[dict[str, Any]]) -> int | None:
    """The first microstep with a wrong decision, or with an omission that lasts to the end. Any other is a delay."""
    errors = [{(one["candidate"], one.get("error")) for one in frame["decisions"]} for frame in frames]
    first = next((now for now, found in enumerate(errors) if any(kind == "wrong" for _, kind in found)), None)
    lasting = {error for error in errors[-1] if error[1] == "omitted"}
    for now in reversed(range(len(frames))):
        if not (lasting := lasting & errors[now]):
            break
        first = now if first is None else min(first, now)
    return first


def _words(env: Env, action: Action, token: int, names: Sequence[str]) -> str:
    """Such as `add(n1, 4)`. Empty if the candidate does nothing."""
    text = proposal_text(action, 0, token, env.spec.operations, lambda n: names[n] if n < len(names) else f"slot {n}")
    return text if action.commit[0, token] and (text != _IDLE or len(names) == 1) else ""
