"""Every plot shows its result's numbers, and all its text fits on the figure."""

import contextlib
import io
import itertools
import math

import matplotlib as mpl
import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from scipy.special import ndtr, ndtri

import hepinfer
from hepinfer.report import painter
from hepinfer.report.plots import drawings, search
from hepinfer.report.plots.canvas import axis_label
from hepinfer.testing import examples
from support import BUNDLED

COUNTING = {"observed": 6, "control": 9, "tau": 3}


def crowded():
    """320 parameters and 14 samples with long names."""
    rng = np.random.default_rng(0)
    samples = {
        f"WWW_BACKGROUND_PROCESS_NUMBER_{i}": {
            "source": [10.0 + i] * 3,
            "systematics": {
                f"ATLAS_JET_MODELLING_WITH_A_VERY_LONG_NAME_{i}_{k}_MMMMMM": f"{size}%"
                for k, size in enumerate(rng.integers(1, 9, 23))
            },
        }
        for i in range(14)
    }
    samples["signal"] = {"source": [0.0, 20.0, 40.0], "factor": "mu"}
    channel = {"data": [240, 260, 280], "samples": samples, "mc_statistics": False}
    return hepinfer.load({"channels": {"signal_region": channel}})


RESULTS = {
    "crowded": lambda: hepinfer.run(crowded(), questions=["fit", "yields", "impacts"]),
    "counting": lambda: hepinfer.run(
        prior="uniform:0:30",
        precision=0.05,
        questions=[
            {"fit": {"contour": ["s", "b"]}},
            {"scan": {"parameter": ["s", "b"], "points": 8}},
            *("yields", "limit", "interval", "evidence", "sample"),
            {"predict": {"method": "counts", "count": 9}},
        ],
        **COUNTING,
    ),
    "extreme": lambda: hepinfer.limit(observed=3, background=2, signal=1e6, method="bayes"),
    "regression": lambda: hepinfer.predict(BUNDLED / "turn_on" / "analysis.yaml"),
    "search": lambda: hepinfer.search(examples.spectrum(), method="upcrossings", rice=True),
}


def visible_text(figure):
    yield from figure.texts
    for axes in figure.axes:
        yield from (*axes.texts, axes.xaxis.label, axes.yaxis.label, axes.xaxis.offsetText)
        for axis in (axes.xaxis, axes.yaxis):
            low, high = sorted(axis.get_view_interval())
            ticks = axis.get_major_ticks(len(axis.get_majorticklocs()))
            yield from (t.label1 for t in ticks if low <= t.get_loc() <= high)


@pytest.mark.parametrize("name", RESULTS)
def test_text_fits_and_does_not_overlap(name):
    result = RESULTS[name]()
    assert not getattr(result, "failures", None)
    shown = [drawing.name for drawing in drawings(result) if not drawing.extra]
    assert shown
    for plot in shown:
        figure = result.plot(plot)
        FigureCanvasAgg(figure).draw()
        texts = [t for t in visible_text(figure) if t.get_visible() and t.get_text()]
        legends = [*figure.legends, *filter(None, (axes.get_legend() for axes in figure.axes))]
        for artist in (*texts, *legends):
            box = artist.get_window_extent()
            assert all(figure.bbox.padded(1).contains(*at) for at in box.corners()), (plot, artist)
        assert min(text.get_size() for text in texts) >= 9
        level = [
            (t, t.get_window_extent().padded(-1.5)) for t in texts if t.get_rotation() % 90 == 0
        ]
        for (first, a), (second, b) in itertools.combinations(level, 2):
            assert not a.overlaps(b), (plot, first, second)


def test_data_has_garwood_intervals_per_bin_width(written):
    figure = written[0]["yields"].plot()
    points, _, (bars,) = figure.axes[0].containers[-1]
    assert list(points.get_ydata()) == [118, 71, 15]
    assert bars.get_segments()[2][:, 1] == pytest.approx([24.55 / 2, 36.54 / 2], abs=0.01)


def test_global_levels_follow_rices_formula():
    found = RESULTS["search"]()
    length = np.ptp(examples.MASSES) / (math.sqrt(2) * examples.PEAK_WIDTH)
    levels = search._levels(found)
    for level in (2, 3, 4):
        z = -ndtri(levels[level])
        rice = levels[level] + length / (2 * math.pi) * math.exp(-(z**2) / 2)
        assert rice == pytest.approx(ndtr(-level), rel=0.03)


def test_plotting_leaves_the_users_settings_alone(written):
    before = dict(mpl.rcParams)
    figure = written[0]["limit"].plot()
    figure.savefig(io.BytesIO(), format="pdf")
    assert figure._repr_png_().startswith(b"\x89PNG")
    assert dict(mpl.rcParams) == before


def test_an_unknown_plot_is_refused_with_the_nearest(written):
    with pytest.raises(hepinfer.InputError, match="'ranking'"):
        written[0]["impacts"].plot("rank")


@pytest.mark.parametrize(
    ("label", "typeset"),
    [
        ("m_{#mu#mu} [GeV]", r"$m_{\mu\mu}$ [GeV]"),
        (r"$p_T$", r"$p_T$"),
        ("jet_pt in $", r"jet_pt in \$"),
        (r"$\nonsense$", r"\$\nonsense\$"),
    ],
)
def test_axis_labels(label, typeset):
    assert axis_label(label) == typeset


def test_the_other_process_paints_the_same_and_may_die(written):
    limit, fit = written[0]["limit"], written[0]["fit"]
    with contextlib.closing(painter.Painter(ahead=True)) as ahead:
        ahead.begin(limit)
        assert ahead._jobs[id(limit)].result() == painter.paint(limit)
        ahead._process.kill()
        ahead.begin(fit)
        assert [picture.name for picture in ahead.finish(fit).drawn] == ["correlation"]
