"""The examples, run as a user runs them."""

import runpy

import numpy as np
import pandas as pd
import pytest
from support import ROOT, output_of, python
from tvopt import costs, distributed_solvers, networks, sets

import tvjax as tv


@pytest.fixture
def run(tmp_path):
    def lines(name, *arguments):
        return output_of(
            python(ROOT / f"examples/{name}.py", *arguments, cwd=tmp_path)
        ).splitlines()

    return lines


@pytest.fixture
def figures(run, tmp_path):
    """What an example prints as `name: value`, once it has drawn its picture."""

    def of(name, *arguments):
        printed = dict(line.split(": ") for line in run(name, *arguments))
        assert (tmp_path / f"{name}.png").read_bytes().startswith(b"\x89PNG")
        return {
            key: text == "True" if text.isalpha() else float(text) for key, text in printed.items()
        }

    return of


@pytest.mark.slow
def test_traffic_gives_the_gaps_of_a_dense_numpy_run(run, data_dir):
    first, _, *rows = run("traffic", data_dir / "traffic_20x17544.txt")
    assert first.startswith("16657 rounds")
    expected = {"TV-APG": 9.159e-4, "TV-APGr": 1.398e-3, "TV-PG": 2.078e-3, "SWORD++": 6.63e-3}
    expected |= {"TV-APGn": 1.63e-2, "SWORD": 1.555e-2, "ORPG": 0.1217}
    gaps = {label: float(gap) for label, gap in map(str.split, rows)}
    assert gaps.pop("TV-APGe") == pytest.approx(2.73e-4, rel=0.2)
    assert gaps == pytest.approx(expected, rel=0.01)


@pytest.mark.slow
def test_many_seeds_gives_the_papers_order(run):
    order = [line.split()[0] for line in run("many_seeds")[1:]]
    assert order[:4] == ["TV-APG", "TV-APGe", "TV-APGr", "TV-PG"]
    assert set(order[4:]) == {"TV-APGn", "ORPG", "SWORD", "SWORD++"}


@pytest.mark.slow
def test_forecaster(figures):
    found = figures("forecaster")
    assert found["restart is exact"] is True
    assert found["tvjax error in %"] < found["naive error in %"] / 3
    assert found["tvjax error in %"] == pytest.approx(found["river error in %"], rel=0.1)


@pytest.mark.slow
def test_mpc(figures):
    found = figures("mpc")
    assert found["largest error in a force"] < 1e-4
    assert found["ticks that pay the price"] > 0
    assert (found["largest force"], found["largest change"]) == pytest.approx((0.5, 0.2), 1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("track", ["simulated", "race_track"])
def test_racing(figures, request, track):
    folder = track != "simulated" and request.getfixturevalue("data_dir")
    found = figures("racing", *[folder / f"sparse/models/{track}.npz"] if folder else [])
    assert found["first plan's cost"] == pytest.approx(found["SLSQP's cost"], 1e-6)
    assert (found["most grip used"], found["widest offset"]) == pytest.approx((1, 3), 1e-5)


@pytest.mark.slow
def test_rocket(figures):
    found = figures("rocket")
    assert found["largest error in a thrust"] < 0.01
    assert (found["most thrust"], found["most tilt"]) == pytest.approx((16, 15), 1e-5)
    assert found["last distance"] < 0.5
    assert found["ticks that plan to touch the glide cone"] > 0


@pytest.mark.slow
def test_dispatch(figures):
    found = figures("dispatch")
    assert found["relative error in cost"] < 1e-6
    assert min(found["lines at their limits"], found["ramps at their limits"]) > 0
    assert found["most stored"] > 0


@pytest.mark.slow
def test_portfolio(figures):
    found = figures("portfolio")
    assert found["largest error in loss"] < 1e-4 * abs(found["mean loss"])
    assert found["flagged days"] == found["impossible days"] == 0
    for name in ["risk", "turnover", "sectors"]:
        assert found[f"largest {name} over the limit"] == pytest.approx(1, 1e-4)
    assert found["exactly untraded in %"] > 80


@pytest.mark.slow
def test_voltage(figures):
    found = figures("voltage")
    assert found["largest error in an input"] < 1e-4
    assert found["model of the output, highest voltage"] < 1.045
    assert found["no control, highest voltage"] > 1.07
    assert found["model of the output, mean move"] < 0.01
    assert found["gradient as a linear loss, mean move"] > 0.5


@pytest.mark.slow
def test_own_tracker(run, tmp_path):
    _, *rows, note = run("own_tracker")
    gaps = {row.split()[0]: float(row.split()[1]) for row in rows}
    assert gaps["TV-APG"] < gaps["Momentum"] < gaps["TV-PG"]
    assert note.startswith("30 seeds")
    assert (tmp_path / "own_tracker.png").exists()


@pytest.mark.slow
def test_experiments(run, tmp_path):
    run("experiments")
    gaps = pd.read_csv(tmp_path / "paper/main/summary.csv", index_col="tracker")["mean_gap"]
    assert gaps["Leap"] < gaps["TV-APG"] < gaps["PG"]
    figures = sorted(file.stem for file in tmp_path.glob("paper/**/*.pdf"))
    assert figures == ["distance", "gaps", "gaps", "gaps", "regret", "time"]
    assert "& slope" in (tmp_path / "paper/drift/table.tex").read_text()


def table_of(lines):
    """The means in a printed Markdown table, by label."""
    rows = [line.strip("| ").split(" | ") for line in lines[2:] if line.startswith("|")]
    return {label: [float(cell.split()[0]) for cell in cells] for label, *cells in rows}


@pytest.mark.thorough
def test_sensors(run, tmp_path):
    means = table_of(run("sensors"))
    assert means["GradientTracking"][1] < means["DPGM"][1] / 100
    assert max(means["GradientTracking"][0], means["DPGM"][0]) < 0.3
    assert (tmp_path / "sensors.png").exists()


@pytest.mark.thorough
def test_the_sensors_methods_are_tvopts_if_no_link_drops():
    example = runpy.run_path(ROOT / "examples/sensors.py")
    problem, links = example["problem"](0), example["LINKS"]
    f, box = problem.objective(0), tv.Box(-0.5, 0.5)
    cost = costs.Cost(sets.R(3, len(links)))
    cost.gradient = lambda x: np.asarray(f.grad(x.T)).T
    within = costs.Cost(cost.dom)
    within.proximal = lambda x, penalty: x.clip(-0.5, 0.5)
    parts = {"f": cost, "network": networks.Network(links.astype(int))}

    def after(tracker, state, rounds):
        for _ in range(rounds):
            state = tracker.update(state, f)
        return state.x.T

    tracker = example["DPGM"](box, 0.3, 0.0)
    theirs = distributed_solvers.dpgm(parts | {"g": within}, 0.3, num_iter=20)
    assert np.abs(theirs).max() == 0.5
    np.testing.assert_allclose(after(tracker, tracker.init(problem.x0), 20), theirs, atol=1e-12)
    # tvopt's first step takes each sensor's own gradient for the mean.
    tracker, slope = example["GradientTracking"](tv.Reals(), 0.3, 0.0), f.grad(problem.x0)
    first, theirs = (distributed_solvers.aug_dgm(parts, 0.3, num_iter=n) for n in (1, 21))
    state = tracker.init(first.T).replace(average=slope, gradient=slope)
    np.testing.assert_allclose(after(tracker, state, 20), theirs, atol=1e-12)


@pytest.mark.thorough
def test_bandit(run, tmp_path):
    one, four, exact = table_of(run("bandit")).values()
    assert one[0] > four[0] > exact[0] > 0 > one[2]
    assert one[3] < 0.2
    assert (tmp_path / "bandit.png").exists()
