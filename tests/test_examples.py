"""The examples, run as a user runs them."""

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

    def of(name):
        printed = dict(line.split(": ") for line in run(name))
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
def test_dispatch(figures):
    found = figures("dispatch")
    assert found["flagged ticks"] == found["impossible ticks"] == 20
    assert 0 <= found["largest violation"] < 1e-10


@pytest.mark.slow
def test_forecaster(figures):
    found = figures("forecaster")
    assert found["restart is exact"] is True
    assert found["tvjax error in %"] < found["naive error in %"] / 3
    assert found["tvjax error in %"] == pytest.approx(found["river error in %"], rel=0.1)


@pytest.mark.slow
def test_portfolio(figures):
    found = figures("portfolio")
    for label, tolerance in [("Adaptive", 1e-6), ("TVPG", 1e-3)]:
        assert found[f"{label} objective"] == pytest.approx(
            found[f"{label} cvxpy objective"], tolerance
        )
        assert found[f"{label} exactly untraded in %"] > 40
        assert found[f"{label} trades of round-off size"] == 0


def test_mpc(figures):
    found = figures("mpc")
    assert found["closed-loop cost"] == pytest.approx(found["cost when solved fully"], rel=0.005)
    assert found["largest planned force"] == 0.5


@pytest.mark.slow
def test_own_tracker(run, tmp_path):
    _, *rows, note = run("own_tracker")
    gaps = {row.split()[0]: float(row.split()[1]) for row in rows}
    assert gaps["TV-APG"] < gaps["Momentum"] < gaps["TV-PG"]
    assert note.startswith("30 seeds")
    assert (tmp_path / "own_tracker.png").exists()
