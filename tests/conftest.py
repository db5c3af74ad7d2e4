import gc
import os
import tempfile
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


def pytest_configure(config):
    """Make XLA and C compile quickly, except that `-m rounding` gets the compilers that users get.

    Nearly all the time of a short test is compilation, which these flags make up to five times
    faster. Without optimization a loop runs five times slower, so the slow tests keep it.
    Workers and subprocesses inherit the flags.
    """
    if hasattr(config, "workerinput"):
        return
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Idle threads spin on the workers' cores.
    cache = tempfile.TemporaryDirectory()
    config.add_cleanup(cache.cleanup)
    os.environ["TVJAX_CACHE"] = cache.name
    selection = config.getoption("markexpr")
    if selection == "rounding":
        return
    flags = ["--xla_cpu_parallel_codegen_split_count=1"]
    if selection not in ("slow", ""):
        flags += ["--xla_backend_optimization_level=0", "--xla_llvm_disable_expensive_passes=true"]
        os.environ["TVJAX_CFLAGS"] = "-O0"
    if jax.__version_info__ < (0, 11):  # Later versions abort on this flag.
        flags.append("--xla_cpu_use_fusion_emitters=false")
    os.environ["XLA_FLAGS"] = " ".join([*flags, os.environ.get("XLA_FLAGS", "")])


def pytest_collection_finish():
    """Tracing makes many objects, and each full collection walks all that has been imported."""
    gc.freeze()
    gc.set_threshold(50_000)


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
