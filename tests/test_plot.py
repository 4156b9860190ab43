import io

import numpy as np
import pytest
from matplotlib import rc_context
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from scipy.stats import binom

import jaxtest as jt
from jaxtest import plot
from jaxtest.results import Estimate, Frequency


@pytest.fixture
def ax():
    return Figure().subplots()


def heads(n, method):
    problem = jt.Problem([0.5, 0.5], [0.3, 0.7], n)
    return jt.evaluate(problem, {"heads": lambda x: x[1]}, method)


def test_an_exact_roc_passes_through_the_binomial_tails(ax):
    plot.roc(ax, heads(6, jt.Exact()))
    drawn = np.unique(ax.lines[0].get_xydata().round(12), axis=0)
    np.testing.assert_allclose(drawn.T, binom.sf(np.arange(6, -2, -1), 6, [[0.5], [0.7]]), atol=1e-11)


def test_the_band_of_a_simulated_roc_holds_the_truth(ax):
    plot.roc(ax, heads(6, jt.MonteCarlo(2000, confidence=0.999)))
    truth = binom.sf(np.arange(1, 5)[:, None], 6, [0.5, 0.7])
    band = ax.patches[0].get_path()
    assert band.contains_points(truth).all()
    assert not band.contains_points(truth - [0, 0.2]).any()


def test_a_long_curve_is_thinned_without_losing_its_tails(ax):
    plot.roc(ax, heads(3000, jt.Exact()), log=True)
    false_alarm, miss = ax.lines[0].get_data()
    assert len(miss) < 700
    assert [false_alarm.min(), miss.min()] == pytest.approx(3000 * np.log10([0.5, 0.3]))


def test_errors_are_sorted_by_size_and_unseen_ones_are_upper_bounds(ax):
    plot.error(ax, [30, 10, 20], {"rule": Frequency(np.array([0, 500, 20]), 1000, 0.95)})
    line, bounds = ax.lines
    np.testing.assert_allclose(line.get_data(), [[10, 20, 30], [0.5, 0.02, np.nan]])
    np.testing.assert_allclose(bounds.get_data(), [[30], [1 - 0.025 ** (1 / 1000)]])


def test_log_errors_and_exponents_reach_1e_minus_1000(ax):
    n = np.array([10, 500, 1000])
    plot.log_error(ax, n, {"rule": [Estimate.from_logs(-size * np.log(10)) for size in n]})
    plot.exponent(ax, n, np.log(10))
    for line in (ax.lines[0], ax.lines[-1]):
        np.testing.assert_allclose(line.get_ydata(), -n)
    assert "$10^{-1000}$" in [label.get_text() for label in ax.get_yticklabels()]


def test_an_exponent_follows_the_scale_of_its_axes(ax):
    plot.error(ax, [1, 2], {"rule": Estimate.from_logs(np.log([0.1, 0.01]))})
    plot.exponent(ax, [1, 2], np.log(10))
    np.testing.assert_allclose(ax.lines[-1].get_ydata(), [0.1, 0.01])


def test_errors_by_threshold_lie_on_their_prediction(ax):
    plot.errors_by_threshold(ax, heads(6, jt.Exact())["heads"])
    thresholds = ax.lines[0].get_xdata()
    assert len(thresholds) == 7
    plot.prediction(ax, thresholds, binom.sf(np.ceil(thresholds) - 1, 6, 0.5))
    np.testing.assert_allclose(ax.lines[0].get_data(), ax.lines[-1].get_data())


def test_errors_that_are_all_exactly_0_leave_usable_log_axes():
    left, right = Figure().subplots(1, 2)
    disjoint = jt.evaluate(jt.Problem([1, 0], [0, 1], 6), {"heads": lambda x: x[1]}, jt.Exact())
    plot.roc(left, disjoint, log=True)
    plot.error(right, [6], {"heads": disjoint["heads"].at_false_alarm(0.05).miss})
    left.figure.draw_without_rendering()
    assert min(*left.get_xlim(), *left.get_ylim(), *right.get_ylim()) > 0


def test_sizes_must_match(ax):
    with pytest.raises(ValueError, match="2 entries, but there are 3 sizes"):
        plot.error(ax, [1, 2, 3], {"rule": Estimate.from_logs(np.zeros(2))})


def test_names_are_shown_as_typed(ax):
    names = ["_first", r"$\oops$", r"a\$b$"]
    plot.error(ax, [1], dict.fromkeys(names, Estimate.from_logs(np.zeros(1))))
    ax.legend()
    with rc_context({"svg.fonttype": "none"}):
        ax.figure.savefig(svg := io.StringIO(), format="svg")
    assert all(f"{name}</text>" in svg.getvalue() for name in names)


def test_saving_gives_png_and_pdf_unless_a_suffix_is_named(ax, tmp_path):
    plot.save(ax.figure, tmp_path / "new" / "level 0.05")
    plot.save(ax.figure, tmp_path / "new" / "one.svg")
    assert {path.name for path in tmp_path.glob("new/*")} == {"level 0.05.png", "level 0.05.pdf", "one.svg"}


def test_a_problem_without_p1_has_false_alarms_to_draw_and_no_roc():
    results = jt.evaluate(jt.Problem([0.5, 0.5], n=10), {"h": jt.stats.hoeffding}, jt.Exact())
    ax = Figure().subplots()
    plot.errors_by_threshold(ax, results["h"])
    assert ax.lines[0].get_ydata().min() == pytest.approx(2 / 1024)
    with pytest.raises(ValueError, match="no p1"):
        plot.roc(ax, results)


def coins(n, p0=(0.8, 0.2), p1=(0.2, 0.8)):
    return jt.evaluate(jt.Problem(p0, p1, n), {"heads": lambda x: x[1]}, jt.Exact())


def pixels(ax, line):
    ax.figure.draw_without_rendering()
    return line.get_transform().transform(line.get_xydata())


def test_a_roc_whose_errors_are_all_under_1e_minus_308_is_drawn_from_the_logs(ax):
    plot.roc(ax, coins(5000), log=True)
    x, y = ax.lines[0].get_data()
    equal_errors = np.logaddexp.reduce(binom.logpmf(np.arange(2500), 5000, 0.8)) / np.log(10)
    assert equal_errors < -480
    assert np.maximum(x, y).min() == pytest.approx(equal_errors, rel=0.02)
    assert ax.get_ylim()[0] < y.min() == pytest.approx(5000 * np.log10(0.2))
    assert "$10^{-1000}$" in [label.get_text() for label in ax.get_yticklabels()]


def test_later_curves_take_the_coordinates_of_earlier_ones_or_are_refused():
    deep, shallow = Figure().subplots(1, 2)
    plot.roc(deep, coins(5000), log=True)
    plot.roc(deep, coins(5), log=True)
    assert deep.lines[-1].get_ydata().min() == pytest.approx(5 * np.log10(0.2))
    plot.roc(shallow, coins(5), log=True)
    assert shallow.lines[0].get_ydata().min() == pytest.approx(0.2**5)
    with pytest.raises(ValueError, match="in one call"):
        plot.roc(shallow, coins(5000), log=True)


def test_a_log_roc_marks_the_best_rule_that_never_misses(ax):
    plot.roc(ax, coins(6, (0.5, 0.5), (0, 1)), log=True)
    (corner,) = [line for line in ax.lines if len(line.get_xdata())]
    assert corner.get_xdata() == pytest.approx([0.5**6])
    ((x, y),) = pixels(ax, corner)
    assert y < ax.bbox.y0
    assert ax.bbox.x0 < x < ax.bbox.x1


@pytest.mark.parametrize("draw", [plot.error, plot.log_error])
def test_exact_zeros_are_marked_under_the_panel(ax, draw):
    draw(ax, [1, 2, 3], {"rule": Estimate.from_logs([-1, -np.inf, -np.inf])})
    zeros = ax.lines[-1]
    assert zeros.get_xdata().tolist() == [2, 3]
    x, y = pixels(ax, zeros).T
    assert ((ax.bbox.x0 < x) & (x < ax.bbox.x1) & (y > 0) & (y < ax.bbox.y0)).all()
    assert [text.get_text() for text in ax.texts] == ["0"]


@pytest.mark.parametrize("draw", [plot.error, plot.log_error])
def test_a_band_that_reaches_0_has_no_lower_edge(ax, draw):
    draw(ax, [1, 2], {"rule": Estimate.from_values([0.1, 0.01], [0, 0], [0.2, 0.02])})
    FigureCanvasAgg(ax.figure).draw()
    picture = np.asarray(ax.figure.canvas.buffer_rgba())[::-1]
    red, _, blue, _ = picture[int(ax.bbox.y0) + 3, int(ax.bbox.x0 + ax.bbox.width / 3)]
    assert red < blue
    assert ax.get_ylim()[0] > (1e-3 if draw is plot.error else -3)


def test_a_bound_of_0_is_not_drawn_at_another_height(ax):
    plot.error(ax, [1, 2], {"rule": Estimate.from_values([0.1, np.nan], [0.05, 0], [0.2, 1])})
    (bound,) = [line for line in ax.lines if line.get_marker() == "^" and len(line.get_xdata())]
    assert pixels(ax, bound)[0, 1] < ax.bbox.y0


def test_an_error_too_small_for_a_log_axis_is_a_bound_and_not_0(ax):
    plot.error(ax, [1, 2], {"rule": Estimate.from_logs([-1, -2000])})
    np.testing.assert_allclose(ax.lines[1].get_data(), [[2], [1e-300]])
    assert not ax.texts


def test_markers_at_one_place_all_show(ax):
    def picture(hidden):
        for index, line in enumerate(ax.lines[::2]):
            line.set_visible(index != hidden)
        canvas.draw()
        return np.array(canvas.buffer_rgba(), int)

    canvas = FigureCanvasAgg(ax.figure)
    ax.figure.set_dpi(200)
    plot.error(ax, [1], dict.fromkeys("abcdefghij", Estimate.from_logs([-1.0])))
    whole = picture(None)
    assert min((np.abs(picture(index) - whole).max(axis=-1) > 60).sum() for index in range(10)) > 10


def test_a_point_without_neighbours_shows_on_a_long_line(ax):
    logs = np.r_[-np.ones(20), np.nan, -2]
    plot.error(ax, np.arange(22), {"rule": Estimate.from_logs(logs)})
    assert np.flatnonzero(ax.lines[0].get_markevery()).tolist() == [21]


def test_an_unseen_answer_is_written_as_a_true_bound():
    problem = jt.Classes([[1.0, 0.0], [0.0, 1.0]], n=1)
    ax = Figure().subplots()
    plot.confusion_matrix(ax, jt.confusion(problem, {"w": jt.rules.wald}, jt.MonteCarlo(50_000))["w"])
    assert [text.get_text() for text in ax.texts][:2] == ["1", "<8e-5"]  # 1 - 0.025 ** (1 / 50,000) is 7.4e-5
