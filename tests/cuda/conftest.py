"""These tests run on a GPU if there is one, and otherwise on the same library in the emulator."""

import pytest

import emulating


@pytest.fixture(scope="session", autouse=True)
def _card():
    if emulating.NO_GPU:
        emulating.install()


@pytest.fixture
def emulator():
    """The emulator's controls and counts. A test that takes it is skipped on a GPU."""
    if not emulating.NO_GPU:
        pytest.skip("it needs the emulator")
    with emulating.controlling() as controls:
        yield controls


@pytest.fixture(params=["forwards", "backwards"])
def _both_orders(request):
    """A missing barrier shows in at least one order of the threads. Backwards, the work is also done eagerly."""
    if emulating.NO_GPU:
        emulator = request.getfixturevalue("emulator")
        emulator.backwards = emulator.eager = request.param == "backwards"
    elif request.param == "backwards":
        pytest.skip("a GPU has its own order")


def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.parent.name == "cuda":
            item.add_marker(pytest.mark.unsanitized)
