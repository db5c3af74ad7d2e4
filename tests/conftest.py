import os
from pathlib import Path

import hypothesis
import jax
import matplotlib
import pytest

jax.config.update("jax_enable_x64", True)
matplotlib.use("Agg")
hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("seeded")


@pytest.fixture
def data_dir():
    folder = os.environ.get("TVJAX_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("TVJAX_TEST_DATA does not name the folder of real data")
    return Path(folder)


@pytest.fixture
def compilations():
    """The names of the functions that are compiled during the test."""
    names = []

    def listen(event, duration, **details):
        if event.endswith("backend_compile_duration"):
            names.append(details.get("fun_name"))

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield names
    jax.monitoring.unregister_event_duration_listener(listen)
