import gc
import logging
import os
import shutil
import tempfile

import jaxtyping
import pytest
import torch
from hypothesis import settings

from tensegra import registry
from tensegra.cli.main import spare_the_collector

MEMORY = "/dev/shm"

settings.register_profile("quick", derandomize=True, database=None, deadline=None, max_examples=50)
settings.load_profile("quick")
torch.set_num_threads(1)
spare_the_collector()
logging.getLogger().addHandler(logging.NullHandler())  # Or a library may add its own, which prints in later tests.


@pytest.fixture(autouse=True, scope="session")
def own_state_folder(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield


@pytest.fixture(autouse=True, scope="module")
def imports_frozen():
    """As after collection, for the libraries that a file's tests import on first use."""
    yield
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def seeded():
    # For each absent accelerator, `manual_seed` formats a stack trace.
    (torch if torch.accelerator.is_available() else torch.default_generator).manual_seed(0)


@pytest.fixture
def unchecked():
    """Turn off the annotation checks, which only tests make. They would answer before ours, and be compiled."""
    jaxtyping.config.update("jaxtyping_disable", True)
    yield
    jaxtyping.config.update("jaxtyping_disable", False)


@pytest.fixture
def own_registry(monkeypatch):
    """What the test registers is forgotten after it."""
    import tensegra.halting  # noqa: F401 (It registers the stock strategies, which must not be forgotten.)

    copies = {kind: dict(registry._registered(kind)) for kind in registry.Kind}
    monkeypatch.setattr(registry, "_registered", copies.__getitem__)


@pytest.fixture(scope="module")
def tab():
    """A page in headless Chromium. Playwright holds the thread's event loop, so it cannot last for the session."""
    chromium = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None:
        pytest.skip("no chromium on PATH, and CHROMIUM is not set")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu", "--disable-quic"]).new_page()


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config):
    """Temporary folders go in memory if it has room, since each overwritten file waits milliseconds for a disk.

    They are then removed at the end. To keep them, give `--basetemp`.
    """
    if config.option.basetemp or not os.access(MEMORY, os.W_OK):
        return
    if shutil.disk_usage(MEMORY).free > 8 * 2**30 and not os.statvfs(MEMORY).f_flag & os.ST_NOEXEC:
        folder = tempfile.TemporaryDirectory(prefix="pytest-", dir=MEMORY)
        config.option.basetemp = folder.name
        config.add_cleanup(folder.cleanup)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("no CUDA device")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """What is imported now stays, so the garbage collector need never walk it."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()
