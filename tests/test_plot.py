import io

import matplotlib
import numpy as np
import pytest
from matplotlib.figure import Figure

from hyperjax import plot


@pytest.fixture
def ax():
    return Figure().subplots()


def assert_orthogonal_circle(line, radius):
    """A geodesic lies on |x|² - 2 m·x + radius² = 0, for some centre m."""
    x = line.get_xydata()[:-1]
    right = np.sum(x**2, -1) + radius**2
    centre, *_ = np.linalg.lstsq(2 * x, right)
    np.testing.assert_allclose(2 * x @ centre, right, atol=1e-5)
    return centre


def test_a_geodesic_joins_its_ends_along_a_circle_that_meets_the_boundary_squarely(ax):
    line = plot.geodesics([0.4, 0], [0.1, 0.3], 4.0, ax=ax)
    assert_orthogonal_circle(line, 0.5)
    np.testing.assert_allclose(line.get_xydata()[[0, -2]], [[0.4, 0], [0.1, 0.3]], atol=1e-6)


def test_a_hyperplane_crosses_the_disk_through_p_and_squarely_to_a(ax):
    p, a = np.array([0.2, 0.1]), np.array([1.0, 2.0])
    (line,) = plot.hyperplanes(p, a, 4.0, ax=ax)
    towards_centre = assert_orthogonal_circle(line, 0.5) - p
    assert towards_centre[1] / towards_centre[0] == pytest.approx(2, rel=1e-3)
    np.testing.assert_allclose(np.linalg.norm(line.get_xydata()[[0, -2]], axis=-1), 0.5, 1e-4)


def test_the_callers_style_is_kept_and_names_stay_text():
    style = {"axes.edgecolor": "red", "lines.linewidth": 5, "axes.prop_cycle": "cycler(color='g')"}
    with matplotlib.rc_context(style):
        before, ax = dict(matplotlib.rcParams), Figure().subplots()
        assert plot.disk(ax=ax).get_edgecolor() == (1, 0, 0, 1)
        edges, _, text = plot.tree([[0, 0], [0.5, 0]], [-1, 0], [None, r"$\oops{$"], ax=ax)
        assert (edges.get_color(), edges.get_linewidth(), text.xy) == ("g", 5, (0.5, 0))
        plot.points([[0, 0], [0.1, 0]], ["_a", "b"], ax=ax)
        assert [each.get_text().strip() for each in ax.legend().get_texts()] == ["_a", "b"]
        ax.figure.savefig(io.BytesIO())
        assert dict(matplotlib.rcParams) == before


def test_a_hundred_classes_all_look_different():
    assert len(set(zip(map(tuple, plot.colours(100)), plot.markers(100), strict=True))) == 100


def test_what_cannot_be_drawn_is_refused(ax):
    with pytest.raises(ValueError, match=r"shape \(n, 2\)"):
        plot.points(np.zeros((4, 3)), ax=ax)
    with pytest.raises(ValueError, match="not inside the disk"):
        plot.geodesics([0.6, 0], [0, 0], 4.0, ax=ax)
