"""The five rules, in their order."""

import pytest

from tensegra import InputError
from tensegra.governor import Governor
from tensegra.governor.inspection import inspector
from tensegra.governor.loops import SLOTS, LoopDetector, fingerprint, fnv1a
from tensegra.governor.messages import Policy, Regime

TEST = {"proposed_tool": "bash", "tool_args": {"command": "pytest -q"}}


@pytest.fixture
def governor():
    governor = Governor()
    governor.observe("code_request")
    return governor


def shell(governor, command, **declared):
    return governor.evaluate_action("bash", tool_args={"command": command}, **declared)


def edit(governor, text="x = 1"):
    return governor.evaluate_action("edit_file", "EDIT", tool_args={"path": "a.py", "content": text})


def fail(governor):
    return governor.record_outcome("PRAGMATIC_EXECUTE", "error_log", False)


def test_fingerprints_are_fnv1a_of_canonical_arguments():
    assert [fnv1a(text) for text in (b"", b"a", b"foobar")] == [0x811C9DC5, 0xE40C292C, 0xBF9CF968]
    assert (
        fingerprint("t", {"b": [1], "a": 2}) == fingerprint("t", ' {"a": 2, "b": [1]}') == fnv1a(b't:{"a":2,"b":[1]}')
    )
    assert fingerprint("t", None) == fingerprint("t", "") == fingerprint("t", {}) != fingerprint("u", {})
    assert fingerprint("t", "x" * 100_000 + "a") != fingerprint("t", "x" * 100_000 + "b")


@pytest.mark.parametrize("edit_reports", [None, {"success": True}, {"success": True, "progress_delta": 0}])
@pytest.mark.parametrize("observes", [False, True])
def test_edit_test_edit_test_is_never_denied(governor, edit_reports, observes):
    for turn in range(5):
        assert edit(governor, f"x = {turn}").verdict == "ALLOW"
        if edit_reports:
            governor.record_outcome("PRAGMATIC_EXECUTE", "code_request", **edit_reports)
        assert governor.evaluate_action(**TEST).verdict == "ALLOW"
        assert not fail(governor).loop_detected
        if observes:
            governor.observe("error_log", tool="bash", args=TEST["tool_args"], progress_delta=0)


def test_nor_is_it_when_neither_call_says_what_it_is(governor):
    for turn in range(5):
        assert shell(governor, f"./patch.sh {turn}").verdict == "ALLOW"
        assert shell(governor, "./check.sh").verdict == "ALLOW"
        assert not fail(governor).loop_detected
    assert shell(governor, "./check.sh").verdict == "DENY"


@pytest.mark.parametrize("command", ["pytest -q", "make build"])
def test_a_failing_call_is_denied_until_something_may_have_changed(governor, command):
    assert shell(governor, command).verdict == "ALLOW"
    fail(governor)
    denial = shell(governor, command)
    assert (denial.verdict, denial.verdict_code) == ("DENY", 3)
    assert shell(governor, "cat a.py", action_type="READ").verdict == "ALLOW"
    assert shell(governor, command).verdict == "DENY"
    assert shell(governor, "pip install numpy").verdict == "ALLOW"
    assert shell(governor, command).verdict == "ALLOW"


def test_neither_a_refused_write_nor_a_failed_command_lifts_a_denial(governor):
    shell(governor, "make build")
    fail(governor)
    assert governor.evaluate_action("edit_file", "EDIT", confidence_threshold=1).verdict == "MODIFY"
    shell(governor, "pip install numpy")
    fail(governor)
    assert shell(governor, "make build").verdict == "DENY"


def test_a_failing_edit_does_not_excuse_itself(governor):
    edit(governor)
    fail(governor)
    assert edit(governor).verdict == "DENY"
    assert edit(governor, "x = 2").verdict == "ALLOW"


def test_an_observation_can_report_a_call_and_progress_lifts_the_bar(governor):
    shell(governor, "pip install numpy")
    governor.observe("error_log", tool="bash", args=TEST["tool_args"], progress_delta=0.001)
    assert governor.evaluate_action(**TEST).verdict == "DENY"
    governor.observe("error_log", progress_delta=0.002)
    assert governor.evaluate_action(**TEST).verdict == "ALLOW"


@pytest.mark.parametrize("progress", [None, 0.1])
def test_productive_or_unreported_work_is_no_loop(governor, progress):
    for _ in range(10):
        state = governor.observe("code_request", tool="bash", args=TEST["tool_args"], progress_delta=progress)
        assert not state.loop_detected
        assert governor.evaluate_action(**TEST).verdict == "ALLOW"


def test_three_observations_with_no_progress_are_a_loop_until_the_regime_changes(governor):
    flags = [governor.observe("code_request", progress_delta=0).loop_detected for _ in range(5)]
    assert flags == [False, False, True, True, True]
    assert governor.prescribe_policy().prescribed_action != "PRAGMATIC_EXECUTE"
    assert shell(governor, "ls", risk_level="DESTRUCTIVE").verdict == "DENY"
    assert not governor.observe("error_log").loop_detected
    assert shell(governor, "ls").verdict == "ALLOW"


def test_three_different_failures_are_a_loop_until_there_is_progress(governor):
    for turn in range(3):
        assert edit(governor, f"x = {turn}").verdict == "ALLOW"
        fail(governor)
        governor.observe("code_request")
    assert edit(governor, "x = 9").verdict == "DENY"
    governor.observe("code_request", progress_delta=0.2)
    assert edit(governor, "x = 9").verdict == "ALLOW"


def test_only_so_many_failed_calls_are_remembered():
    loops = LoopDetector()
    for call in range(SLOTS + 1):
        loops.observe(Regime.DEBUGGING, Policy.AUDIT_DIAGNOSE, call, 0.0)
    assert [loops.bars(call) for call in (0, 1, SLOTS)] == [False, True, True]


@pytest.mark.parametrize(
    ("observed", "kind", "risk", "expected"),
    [
        (None, "EXECUTE", None, ("ALLOW", 0, "LOW", None)),
        (None, "EXECUTE", "edit", ("ALLOW", 0, "MEDIUM", None)),
        (None, "READ", "HIGH", ("ALLOW", 0, "HIGH", None)),
        (None, "VERIFY", "HIGH", ("ALLOW", 0, "HIGH", None)),
        (None, "EXECUTE", "HIGH", ("MODIFY", 1, "HIGH", "DRY_RUN_OR_DIFF_PREVIEW")),
        (None, "EDIT", "read", ("MODIFY", 1, "LOW", "DRY_RUN_OR_DIFF_PREVIEW")),
        ("general_chat", "EDIT", None, ("MODIFY", 1, "MEDIUM", "INSPECT_ONLY")),
        ("general_chat", "EXECUTE", "HIGH", ("ALLOW", 0, "HIGH", None)),
        ("code_request", "EDIT", "HIGH", ("ALLOW", 0, "HIGH", None)),
        ("code_request", "READ", "CRITICAL", ("ASK_CONFIRMATION", 2, "CRITICAL", None)),
        (None, "EDIT", "DESTRUCTIVE", ("ASK_CONFIRMATION", 2, "DESTRUCTIVE", None)),
    ],
)
def test_risk_and_confidence(governor, observed, kind, risk, expected):
    governor.reset()
    if observed:
        governor.observe(observed)
    found = shell(governor, "ls", action_type=kind, risk_level=risk)
    assert (found.verdict, found.verdict_code, found.effective_risk_level, found.modification_directive) == expected


def test_harmless_commands_pass_from_a_fresh_state_with_no_outcomes(governor):
    governor.reset("model")
    for command in ["mkdir build", "git commit -m 'rm -rf /'", "ls", "ls", "ls", "ls"] * 2:
        assert shell(governor, command).verdict == "ALLOW"


def test_inspection_raises_a_declared_risk(governor):
    found = shell(governor, "rm -rf /", action_type="READ", risk_level="LOW")
    assert (found.verdict, found.effective_risk_level) == ("ASK_CONFIRMATION", "DESTRUCTIVE")
    script = {"path": "clean.sh", "content": "#!/bin/sh\nrm -rf /\n"}
    assert governor.evaluate_action("write_file", "EDIT", tool_args=script).verdict == "MODIFY"


SCRIPT = {"path": "clean.sh", "content": "#!/bin/sh\nrm -rf /\n"}


@pytest.mark.parametrize("content", [{"path": "a.py", "content": "x = 1"}, SCRIPT])
@pytest.mark.parametrize(
    "preview",
    [
        lambda governor, content: shell(governor, "diff -u old new"),
        lambda governor, content: shell(governor, "patch --dry-run < a.patch", risk_level="HIGH"),
        lambda governor, content: governor.evaluate_action("show_diff", "READ", tool_args=content),
        lambda governor, content: governor.evaluate_action("write_file", "EDIT", tool_args=content | {"dryRun": True}),
    ],
)
def test_a_preview_clears_the_call_that_waited_for_it_and_no_other(tmp_path, content, preview):
    def restarted():
        return Governor(state_file=tmp_path / "state.json")

    def write(content):
        return restarted().evaluate_action("write_file", "EDIT", tool_args=content).verdict

    assert [write(content), write(content)] == ["MODIFY", "MODIFY"]
    assert preview(restarted(), content).verdict == "ALLOW"
    assert [write(content | {"path": "other.sh"}), write(content)] == ["MODIFY", "ALLOW"]


def test_a_destructive_script_waits_until_it_has_been_shown(governor):
    def write():
        return governor.evaluate_action("write_file", "EDIT", tool_args=SCRIPT).verdict

    assert write() == "MODIFY"
    shell(governor, "ls", action_type="READ")
    assert shell(governor, "git diff; echo 'rm -rf /' > clean.sh").verdict == "MODIFY"
    assert write() == "MODIFY"
    governor.observe("confirmation")
    assert write() == "ALLOW"


def test_a_read_clears_a_write_that_waited_for_inspection(governor):
    governor.observe("general_chat")
    assert edit(governor).modification_directive == "INSPECT_ONLY"
    shell(governor, "cat a.py")
    assert edit(governor).verdict == "ALLOW"


def test_unknown_observations_leave_the_belief_and_the_policy(governor):
    before = governor.get_state().belief_distribution, governor.prescribe_policy()
    for _ in range(5):
        assert governor.observe("unknown").belief_distribution == pytest.approx(before[0])
    assert governor.prescribe_policy() == before[1]


@pytest.mark.parametrize(("kind", "policy"), [("read", 0), ("EDIT", 1), ("EXECUTE", 1), ("DIAGNOSE", 2), ("VERIFY", 3)])
def test_an_outcome_may_name_an_action_type(kind, policy):
    assert Governor().record_outcome(kind, "error_log", True) == Governor().record_outcome(policy, "error_log", True)


def test_what_cannot_be_read_is_never_allowed(governor):
    nested = {"command": "ls"}
    for _ in range(5000):
        nested = {"inner": nested}
    for arguments in ({"command": "echo 'open"}, {"command": "echo " + "x" * 2**23}, nested):
        assert governor.evaluate_action("bash", tool_args=arguments).verdict == "ASK_CONFIRMATION"


def test_there_is_no_governor_without_its_parsers(monkeypatch):
    monkeypatch.setattr(inspector, "find_spec", lambda name: None)
    with pytest.raises(InputError, match=r"pip install .*\[governor\]"):
        Governor()
