"""One job of two processes, with two devices each, runs every study that these tests look at."""

import json
import socket

import numpy as np
import pytest
from support import output_of, python

import tvjax as tv
from tvjax.study import Comparison, compare

JOB = """
import json, pathlib, sys, time, jax
address, rank = sys.argv[1], int(sys.argv[2])
jax.distributed.initialize(
    address, 2, rank, cluster_detection_method="deactivate", coordinator_bind_address=address
)
import tvjax as tv
from tvjax.study import compare, processes
jax.devices()
built, seen, arrived = {}, {"early": 0}, pathlib.Path("arrived")

def problem(seed):
    built[seed] = next(iter(jax.numpy.zeros(()).devices())).id
    return tv.problems.quartic(seed, dim=4, rank=3, period=0.5)

def broken(seed):
    return problem(seed) if seed != 1 else 1 / 0

def study(problem, seeds, steps=1, **options):
    trackers = lambda p: {"pg": tv.TVPG(p.g, p.smoothness, steps=steps)}
    try:
        return compare(trackers, problem, seeds, progress=False, **options).gaps["pg"].tolist()
    except Exception as error:
        return f"{type(error).__name__}: {error}"

def gather(value, collective=processes.process_allgather):
    seen["early"] += not arrived.exists()
    return collective(value)

processes.process_allgather = gather
if rank == 1:
    time.sleep(1)
    arrived.touch()
seen["gaps"] = study(problem, 5)
seen["share"] = [sorted(built), len(set(built.values()))]
seen["error"] = study(broken, 2, folder="study")
seen["resumed"] = study(problem, 5, folder="study")
seen["refused"] = study(problem, 2, steps=1 + rank, folder="study")

def called_back(seed):
    loss = lambda x, y: (x - jax.pure_callback(abs, y, y, vmap_method="sequential")) ** 2
    return tv.problems.Problem(loss, 0.0, [1.0, seed], smoothness=2.0, minimum=lambda y: 0.0)

seen["callback"] = [study(called_back, 4, folder="callback") for _ in range(2)]
print(json.dumps(seen))
"""


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    folder = tmp_path_factory.mktemp("job")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    settings = {"JAX_NUM_CPU_DEVICES": "2", "JAX_PLATFORMS": "cpu"}
    settings |= {"no_proxy": "127.0.0.1", "no_grpc_proxy": "127.0.0.1"}
    both = [python("-c", JOB, address, rank, cwd=folder, **settings) for rank in (0, 1)]
    try:
        return folder, *(json.loads(output_of(process).splitlines()[-1]) for process in both)
    finally:
        both[1].kill()


# These share one test, since a parallel test run would start the job again for each.
@pytest.mark.thorough
def test_two_processes(job):
    folder, first, second = job

    # They split the seeds over their devices, and each gets the results of one process.
    assert [first["share"], second["share"]] == [[[0, 2, 4], 2], [[1, 3], 2]]
    arguments = (
        lambda p: {"pg": tv.TVPG(p.g, p.smoothness, steps=1)},
        lambda seed: tv.problems.quartic(seed, dim=4, rank=3, period=0.5),
    )
    alone = compare(*arguments, 5, progress=False).gaps["pg"]
    for gaps in (first["gaps"], second["gaps"], first["resumed"], second["resumed"]):
        np.testing.assert_allclose(gaps, alone, rtol=1e-12)

    # Neither enters a collective, which has a time limit, before the other is there.
    assert first["early"] == 0

    # An error in one is raised in both.
    assert second["error"].startswith("ZeroDivisionError")
    assert first["error"].startswith("RuntimeError: process 1 failed with ZeroDivisionError")
    assert "pg.steps" in first["refused"]
    assert "pg.steps" in second["refused"]

    # They fill one folder with a study that cannot be hashed, and neither goes on from it.
    for fresh, again in (first["callback"], second["callback"]):
        assert fresh == Comparison.load(folder / "callback").gaps["pg"].tolist()
        assert "cannot hash pure_callback" in again

    # Their hashes hold in a third process, with other devices and another default precision.
    assert Comparison.load(folder / "study").seeds == [0, 1, 2, 3, 4]
    resumed = compare(*arguments, 5, folder=folder / "study", progress=False)
    np.testing.assert_array_equal(resumed.gaps["pg"], first["resumed"])
