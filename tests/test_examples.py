"""The examples, run as a user runs them."""

import numpy as np
import pandas as pd
import pytest
from support import ROOT, output_of, python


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
    assert found["closed-loop cost"] == pytest.approx(found["Clarabel's closed-loop cost"], 1e-3)
    assert found["calm ticks that plan to touch a wall"] > 0
    assert found["impossible ticks"] > 0
    assert found["exactly those are flagged"] is found["all others are solved"] is True
    assert found["largest planned force"] == 0.5


@pytest.mark.slow
@pytest.mark.parametrize("grid", ["simulated", "case118_ieee"])
def test_power_flow(figures, request, grid):
    if grid == "simulated":
        found = figures("power_flow")
    else:
        file = request.getfixturevalue("data_dir") / f"constrained/grid/{grid}.npz"
        found = figures("power_flow", file)
        assert found["cost at the peak"] == pytest.approx(np.load(file)["value"], 1e-5)
    assert found["largest relative error in cost"] < 1e-5
    assert found["largest error in a price"] < 0.01
    assert found["largest flow over its limit"] == pytest.approx(1, 1e-5)
    assert found["most lines at their limits"] >= 3


@pytest.mark.slow
def test_battery(figures):
    found = figures("battery")
    assert found["largest error in cost"] < 1e-5 * abs(found["mean planned cost"])
    assert (found["lowest level"], found["highest level"]) == pytest.approx((0, 4), abs=1e-5)
    assert found["peak load"] > 1.9
    assert found["peak purchase"] == pytest.approx(1.8, 1e-5)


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
