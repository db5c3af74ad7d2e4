"""Tables and figures, of results that are written down here and need no run."""

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot as plt
from scipy import stats

from tvjax.study import Comparison, Sweep
from tvjax.study.means import Sample
from tvjax.study.statistics import Estimate
from tvjax.study.tables import Table
from tvjax.study.trial import Series, Trial

AWKWARD = "=_a|b $x^{2$ & 5% #1 [β] <i>*--\\\n~`"
ROUNDS = 30


def comparison(gaps, error=0.0, **metrics):
    """From each label's gap, and other metrics, as one number for each seed."""

    def rows(values, seed):
        return np.outer([column[seed] for column in values.values()], np.ones(ROUNDS))

    def trial(seed):
        sample, losses, zero = Sample.complete(ROUNDS), rows(gaps, seed), np.zeros(ROUNDS)
        series = {
            name: Series(*(rows(one, seed), np.zeros_like(losses)) * 2)
            for name, one in metrics.items()
        }
        runs = np.ones(len(gaps)), np.full(len(gaps), 1e-3), np.zeros(len(gaps), int)
        recorded = sample.drawn, zero, zero + error, losses
        drawn = sample.drawn, sample.strata, sample.sizes, losses, zero + error
        return Trial(seed, list(gaps), {}, *recorded, *runs, False, *drawn, series)

    return Comparison([trial(seed) for seed in range(len(next(iter(gaps.values()))))])


def test_a_latex_table():
    result = comparison({AWKWARD: [0.01, 0.02, 0.03], "exact": [0, 0, 0]}, error=1e-9)
    assert result.to_latex(metrics=["gap"]).splitlines()[1:] == [
        r"\begin{tabular}{lr}",
        r"\hline",
        r"tracker & mean gap \\",
        r"\hline",
        r"=\_a\textbar{}b \$x\textasciicircum{}\{2\$ \& 5\% \#1 {[}$\beta$] \textless{}i"
        r"\textgreater{}{*}-{}-\textbackslash{} \textasciitilde{}{`}"
        r" & $(2.00 \pm 2.48) \times 10^{-2}$ \\",
        r"exact & $< 1.0 \times 10^{-9}$ \\",
        r"\hline",
        r"\end{tabular}",
    ]


def test_a_markdown_table():
    result = comparison({AWKWARD: [np.inf]}, cost={AWKWARD: [115.5154]}, **{"a|b": {AWKWARD: [0]}})
    assert result.to_markdown(metrics=list(result.metrics)).splitlines()[:3] == [
        r"| tracker | mean gap | total cost | mean a\|b |",
        r"| :-- | --: | --: | --: |",
        r"| =\_a\|b \$x^{2\$ &amp; 5% #1 \[β\] &lt;i&gt;\*--\\ \~\` | inf | 115.52 | 0 |",
    ]
    with pytest.raises(ValueError, match="no 'regret', only gap, cost"):
        result.to_markdown(metrics="regret")


def test_bands_on_a_log_axis_stay_above_zero_and_inside_the_plot():
    gaps = [1e-3] * 9 + [1.0]
    result = comparison({"skewed": gaps})
    margin = stats.t.ppf(0.975, 9) * stats.sem(gaps)
    assert margin > np.mean(gaps)
    (ax,), (paper,) = result.plot().axes, result.plot(interval="t").axes
    band, t_band = (one.collections[0].get_paths()[0].vertices[:, 1] for one in (ax, paper))
    ends = np.mean(gaps) * np.exp(np.array([-1, 1]) * margin / np.mean(gaps))
    assert [band.min(), band.max()] == pytest.approx(ends)
    assert 0 < ax.get_ylim()[0] < band.min() < band.max() < ax.get_ylim()[1]
    assert t_band.min() < paper.get_ylim()[0]
    plt.close("all")


def test_the_log_interval_covers_a_skewed_mean_as_often_as_students():
    values = np.random.default_rng(0).lognormal(0, 1.5, (30, 4000))
    estimate, truth = Estimate.over_seeds(values, 0 * values), np.exp(1.5**2 / 2)
    low, high = estimate.log_interval
    covered = np.mean((low < truth) & (truth < high))
    assert covered > np.mean(abs(estimate.mean - truth) < estimate.margin) > 0.75


def test_a_seed_without_a_reference_is_left_out_of_that_round_alone():
    values = np.array([[1.0, np.nan], [2, 2], [3, 4]])
    assert Estimate.over_seeds(values, 0 * values).mean.tolist() == [2, 3]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("values", "scale", "legend"),
    [
        ([0, 0], "log", ["a", "b", "exactly 0"]),
        ([np.nan] * 2, "log", ["a (no finite value)", "b"]),
        ([-1, -2], "linear", ["a", "b"]),
    ],
)
def test_a_metric_that_a_log_axis_cannot_show(values, scale, legend):
    result = comparison({"a": [1, 2], "b": [1, 2]}, own={"a": values, "b": [1, 2]})
    (ax,) = result.plot(metric="own").axes
    ax.figure.draw_without_rendering()
    assert ax.get_yscale() == scale
    assert [text.get_text() for text in ax.get_legend().get_texts()] == legend
    plt.close(ax.figure)


def test_a_single_round_above_zero_is_marked():
    result = comparison({"a": [1]}, own={"a": [0]})
    result._trials[0].metrics["own"].values[0, 7] = 1
    (ax,) = result.plot(metric="own").axes
    assert ax.lines[0].get_markevery()[7]
    plt.close(ax.figure)


@pytest.mark.thorough
@pytest.mark.parametrize("swept", [False, True])
def test_all_files_are_saved_and_awkward_names_stay_text(tmp_path, swept):
    plt.close("all")  # Any that an earlier test left open.
    name = "=../$\\oops"
    results = {h: comparison({AWKWARD: [h, 2 * h]}, **{name: {AWKWARD: [1, 2]}}) for h in (1, 2)}
    (Sweep("h", results) if swept else results[1]).save(tmp_path / "out", title="$\\oops$")
    figures = [
        f"{stem}.{kind}" for stem in ("%3D..%2F%24%5Coops", "gaps") for kind in ("pdf", "png")
    ]
    files = {*figures, "gaps.csv", "summary.csv", "table.md", "table.tex"}
    assert {file.name for file in (tmp_path / "out").iterdir()} == files
    pdf = (tmp_path / "out/gaps.pdf").read_bytes()
    assert pdf.startswith(b"%PDF")
    assert b"/Type3" not in pdf
    for file in ("gaps.csv", "summary.csv"):
        table = pd.read_csv(tmp_path / "out" / file)
        assert set(table["tracker"]) == {f"'{AWKWARD}"}
        assert f"'{name}" in table
    assert not plt.get_fignums()


def test_labels_hold_mathematics_only_when_asked():
    label = r"$\alpha_{|k|}$-PG & 5$"
    result = comparison({label: [1, 2]})
    assert r"$\alpha_{|k|}$-PG \& 5\$ &" in result.to_latex(math=True)
    assert r"| $\alpha_{\vert k\vert }$-PG &amp; 5\$ |" in result.to_markdown(math=True)
    assert r"\$\textbackslash{}alpha" in result.to_latex()
    for math in (False, True):
        (ax,) = Sweep("h", {1: result}).plot(math=math, slopes=False).axes
        (text,) = ax.get_legend().get_texts()
        assert (text.get_text(), text.get_parse_math()) == (label, math)
        plt.close(ax.figure)


def test_an_escaped_or_lone_dollar_starts_no_formula():
    rows = {r"\$5 to \$6": {}, "7$": {}, r"$\beta$": {}}
    table = Table(rows, [r"Left out of 7$ and of $\beta$."])
    assert r"\$5 to \$6 \\" in table.latex(math=True)
    assert r"Left out of 7\$ and of $\beta$." in table.markdown(math=True)


@pytest.mark.parametrize("bad", [np.inf, np.nan])
def test_the_legend_says_why_a_tracker_has_no_curve(bad):
    result = comparison({"calm": [1, 2], "wild": [bad, bad]})
    for figure in (result.plot(), Sweep("h", {1: result, 2: result}).plot(slopes=False)):
        texts = [text.get_text() for text in figure.axes[0].get_legend().get_texts()]
        assert texts[:2] == ["calm", "wild (no finite value)"]
        plt.close(figure)


def test_many_trackers_all_look_different():
    (ax,) = comparison({f"M{i}": [1, 2] for i in range(24)}).plot().axes
    looks = {(a.get_color(), a.get_linestyle()) for a in ax.get_legend().get_lines()}
    assert len(looks) == 24
    plt.close(ax.figure)


@pytest.mark.filterwarnings("error")
def test_a_legend_of_many_long_labels_leaves_the_plot_most_of_the_figure():
    words = r"Accelerated steps with $\beta = 0.9 + 10^{-3} k$, restarts and a long name"
    (ax,) = comparison({f"{words} {i}": [1, 2] for i in range(12)}).plot(math=True).axes
    ax.figure.draw_without_rendering()
    legend, whole = ax.get_legend().get_window_extent(), ax.figure.bbox
    assert legend.width < 0.4 * whole.width
    assert 0 <= legend.y0 < legend.y1 <= whole.y1
    plt.close(ax.figure)


def test_a_sweeps_table_shows_the_failed_rounds_at_each_value():
    results = {h: comparison({"a": [h, h]}) for h in (1, 2)}
    results[2].failures["a"][:] = 3, 4
    head, _, row = Sweep("h", results).to_markdown().splitlines()[:3]
    assert head.endswith("| failed rounds |")
    assert row.endswith("| 0 / 7 |")
