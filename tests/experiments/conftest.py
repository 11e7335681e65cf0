import pytest

from tensegra.experiments import verbs


@pytest.fixture(scope="module", autouse=True)
def no_html_report():
    """It costs more than a toy study does. `test_study_report.py` has it written."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(verbs, "write_report", lambda folder, out, replay: ("", out))
        yield
