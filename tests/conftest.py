"""Settings for every test."""

import os

import jax
import pytest

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # several test processes may share one GPU


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and jax.default_backend() != "gpu":
        pytest.skip("needs a GPU")


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture
def compiled():
    """The names of what gets compiled, on any thread. `jax.log_compiles` sees only its own."""
    names = []

    def note(event, _seconds, **about):
        if event.endswith("backend_compile_duration"):
            names.append(about.get("fun_name"))

    jax.monitoring.register_event_duration_secs_listener(note)
    jax.jit(lambda x: x)(1)
    assert names.pop()
    yield names
    jax.monitoring.unregister_event_duration_listener(note)
