import pytest

from tensegra.governor.inspection import Inspector


@pytest.fixture(scope="session")
def inspector():
    return Inspector()
