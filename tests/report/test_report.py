"""Tables, pictures and the page, with names that each format could mistake for its own syntax."""

import csv
import io
from html.parser import HTMLParser

import jax.numpy as jnp
import numpy as np
import pytest
from markdown_it import MarkdownIt
from matplotlib.axes import Axes
from PIL import Image

from hyperjax.evaluation import Space, evaluate_accuracy
from hyperjax.experiment.evaluators.accuracy import Accuracy, class_accuracy
from hyperjax.experiment.tasks.fewshot import Episodes
from hyperjax.report.disk import disk
from hyperjax.report.page import Section, render_report
from hyperjax.report.sheets import side_by_side
from hyperjax.report.tables import Table, to_csv, to_latex, to_markdown

NAMES = ["<script>alert(1)</script>", r"$\oops{$", "a|b *c* _d_ [e](f) &amp;", 'crème, "brûlée"']
TABLE = Table("Title", ["Name", "n"], [[name, "1"] for name in NAMES])


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts, self.sources = [], [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.sources += [value for key, value in attributes if key in ("src", "href")]

    def handle_data(self, text):
        self.texts.append(text)


def test_names_stay_text_in_the_page_and_its_pictures():
    picture = class_accuracy(evaluate_accuracy(np.eye(4), np.arange(4), NAMES))
    page = Page(render_report(NAMES[0], NAMES[0], [Section(TABLE, {NAMES[0]: picture})], [TABLE]))
    assert "script" not in page.tags
    assert set(NAMES) <= set(page.texts)
    assert [source[:22] for source in page.sources] == ["data:image/png;base64,"]
    assert picture.pdf.startswith(b"%PDF")


def test_names_stay_text_in_markdown():
    page = Page(MarkdownIt().enable("table").render(to_markdown(TABLE)))
    assert set(NAMES) <= set(page.texts)
    assert page.tags.count("td") == 8


def test_names_stay_text_in_latex():
    lines = to_latex(Table("a_b (%)", ["Name", "n"], [[r"[x] \input{y} & $z$--", "1.5 ± 0.2"]]))
    assert r"\caption{a\_b (\%).}" in lines and r"\begin{tabular}{lr}" in lines
    assert r"{[}x{]} \textbackslash{}input\{y\} \& \$z\$" + r"{-}- & 1.5 $\pm$ 0.2 \\" in lines


def test_names_stay_text_in_a_spreadsheet():
    text = to_csv([NAMES, ["=1+1", "@home", " -x", -0.5]])
    assert list(csv.reader(io.StringIO(text))) == [NAMES, ["'=1+1", "'@home", "' -x", "-0.5"]]


def test_names_cannot_control_a_terminal():
    text = str(Table("Title", ["Name"], [["\x1b[2J\n\udcff"]]))
    assert text.splitlines()[-1] == r"\x1b[2J\n\udcff"


def episodes(accuracy, shot=1):
    shape = {"way": 5, "shot": shot, "queries": 15, "episodes": 100}
    return Episodes().sheet(shape | {"accuracy": accuracy, "interval": 0.01})


def test_groups_show_the_mean_and_spread_of_like_results_only():
    groups = {"a": [episodes(0.9), episodes(0.94)], "b": [episodes(0.5), episodes(0.7, shot=5)]}
    assert [row[:3] for row in side_by_side(groups).rows] == [
        ["5-way 1-shot", "a", "92.00 ± 2.83"],
        ["5-way 1-shot", "b", "50.00"],
        ["5-way 5-shot", "b", "70.00"],
    ]


def test_columns_that_do_not_apply_are_left_out():
    table = Accuracy().sheet(evaluate_accuracy(np.eye(2), np.arange(2))).table()
    assert table.columns == ["Top-1", "95% interval: from", "to", "Calibration error", "Images"]


@pytest.mark.parametrize("space", [Space(4.0), Space(0.0)], ids=["ball", "plane"])
def test_each_decision_region_is_drawn_where_the_head_puts_it(space):
    def classify(features):  # blue above, orange below
        return jnp.stack([features[:, 1], -features[:, 1]], -1)

    points = np.array([[0.1, 0.1], [-0.1, -0.1]], np.float32)
    picture = disk(points, np.arange(2), NAMES[1:3], space, {}, classify)
    pixels = np.asarray(Image.open(io.BytesIO(picture.png)), int)
    height, width, _ = pixels.shape
    above, below = pixels[[height // 4, 3 * height // 4], width // 3]
    assert above[2] > above[0] + 20
    assert below[0] > below[2] + 20


@pytest.mark.parametrize(("dimension", "is_projected"), [(1, False), (5, True)])
def test_a_projection_says_that_it_is_one(dimension, is_projected):
    points = np.random.default_rng(0).uniform(-0.3, 0.3, (30, dimension))
    picture = disk(points, np.arange(30), [f"{i}" for i in range(30)], Space(1.0, 1.0), {})
    assert ("projection" in picture.caption) == is_projected


def test_on_a_projected_disk_each_point_keeps_its_distance_from_the_origin(monkeypatch):
    random, drawn = np.random.default_rng(0), []
    known = np.pad(random.uniform(-0.4, 0.4, (50, 2)), [(0, 0), (0, 382)])
    outliers = 0.7 * np.eye(384)[2:12]  # They are at right angles to the principal plane.
    plot = Axes.plot
    monkeypatch.setattr(Axes, "plot", lambda *a, **k: drawn.append(a[1:3]) or plot(*a, **k))
    disk(known, np.zeros(50, int), ["a"], Space(1.0, None), {"outliers": outliers})
    np.testing.assert_allclose(np.hypot(*drawn[-1]), 0.7)
