from huggingface_hub import ModelCard
from markdown_it import MarkdownIt

from tensegra.agents import WorkspaceAgent
from tensegra.analysis import Interval
from tensegra.envs.probe import Escalate, ProbeEnv
from tensegra.runs import load_checkpoint


def shown(card):
    """Each paragraph, heading and cell as an independent parser reads it: its text, or None if it holds markup."""
    inlines = [token.children for token in MarkdownIt().enable("table").parse(card.text) if token.type == "inline"]
    return ["".join(t.content for t in parts) if {t.type for t in parts} <= {"text"} else None for parts in inlines]


def test_the_card_gives_the_contract_the_results_and_metadata_that_the_hub_reads(tmp_path):
    results = {"success": Interval(0.75, 0.625, 0.875, 64), "utility": {"mean": -2, "low": -3, "high": -1, "n": 64}}
    WorkspaceAgent.from_pretrained("builtin:program").save_pretrained(tmp_path, results=results)
    card, contract = ModelCard.load(tmp_path / "README.md"), load_checkpoint(tmp_path).settings.contract
    assert (card.data.library_name, card.data.tags) == ("tensegra", ["tensegra", "workspace", "program"])
    assert [(r.dataset_name, r.metric_type, r.metric_value) for r in card.data.eval_results] == [
        ("program", "success", 0.75),
        ("program", "utility", -2),
    ]
    assert {*contract.inputs, *contract.supervision, *contract.priors, "0.625 to 0.875", "-3 to -1"} <= {*shown(card)}


def test_text_stays_text(tmp_path):
    texts = [
        "<script>alert(1)</script> &amp; ![x](http://example.org/x.png)",
        "a | b *c* _d_ `e` {{ 7 * 7 }} \\",
        "1. first\n---\nlicense: other\n---\n# Heading",
        "- item",
        "---",
        "> naïve",
    ]
    results = dict.fromkeys(texts, Interval(1, 1, 1, 1))
    Escalate().save_pretrained(tmp_path, env=ProbeEnv(), supervision=texts, results=results)
    card = ModelCard.load(tmp_path / "README.md")
    assert card.data.license is None
    assert [shown(card).count(" ".join(text.split())) for text in texts] == [2] * len(texts)
