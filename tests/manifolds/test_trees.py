import re

import jax
import mpmath
import numpy as np
import pytest
from scipy.sparse import coo_array, csgraph
from scipy.spatial.distance import cdist
from sklearn.metrics import average_precision_score

from hyperjax.manifolds import lorentz, trees

pytestmark = pytest.mark.usefixtures("quick_compilation")

RANDOM = np.random.default_rng(0)
ORDER = RANDOM.permutation(40)  # so that parents do not come first
PARENTS = np.array([-1, *(ORDER[RANDOM.integers(i)] for i in range(1, 40))])[np.argsort(ORDER)]


def distances(x, c):
    x = np.float64(x) * c**0.5
    gaps = 1 - np.sum(x * x, -1)
    return np.arccosh(1 + 2 * cdist(x, x, "sqeuclidean") / np.outer(gaps, gaps)) / c**0.5


def test_path_lengths_and_ancestors_agree_with_a_graph_search():
    (nodes,) = np.nonzero(PARENTS >= 0)
    graph = coo_array((np.ones(39), (nodes, PARENTS[nodes])), (40, 40)).toarray()
    np.testing.assert_array_equal(
        trees.path_lengths(PARENTS), csgraph.shortest_path(graph, directed=False)
    )
    upwards = csgraph.shortest_path(graph)
    expected = np.argwhere(np.isfinite(upwards) & (upwards > 0))
    np.testing.assert_array_equal(np.unique(trees.ancestor_pairs(PARENTS), axis=0), expected)
    assert trees.path_lengths([-1, -1, 0]).tolist() == [[0, 2, 1], [2, 0, 3], [1, 3, 0]]


@pytest.mark.parametrize(("dim", "c"), [(2, 1.0), (3, 0.25), (10, 2.0)])
def test_edges_have_their_length_and_longer_ones_distort_less(dim, c):
    (nodes,), worst = np.nonzero(PARENTS >= 0), []
    for length in np.array([0.5, 1.5]) / c**0.5:
        x = trees.embed(PARENTS, dim, length, c)
        np.testing.assert_allclose(distances(x, c)[nodes, PARENTS[nodes]], length, rtol=2e-3)
        ratios = (distances(x, c) / (trees.path_lengths(PARENTS) + np.eye(40)))[
            np.triu_indices(40, 1)
        ]
        expected = np.abs(ratios / ratios.mean() - 1).mean(), ratios.max() / ratios.min()
        assert trees.distortion(x, PARENTS, c) == pytest.approx(expected, rel=1e-4)
        worst.append(expected[1])
    assert worst[1] < worst[0]


@pytest.mark.parametrize(
    ("edges", "dim", "degrees"), [(5, 2, 72), (4, 3, 109.47), (6, 3, 90), (12, 3, 63.43)]
)
def test_the_edges_at_a_node_are_as_far_apart_as_can_be(edges, dim, degrees):
    """A pentagon, a tetrahedron, an octahedron and an icosahedron, by the law of cosines."""
    between = distances(trees.embed([-1, 0] + [1] * (edges - 1), dim, 1.0, 1.0), 1.0)
    neighbours = np.delete(np.delete(between, 1, 0), 1, 1)[np.triu_indices(edges, 1)]
    cosine = (np.cosh(1) ** 2 - np.cosh(neighbours.min())) / np.sinh(1) ** 2
    assert np.degrees(np.arccos(cosine)) == pytest.approx(degrees, abs=0.5)


def test_a_tree_that_is_too_deep_is_refused_with_a_length_that_fits():
    chain = np.arange(-1, 20)
    with pytest.raises(ValueError, match="too deep for float32") as refusal:
        trees.embed(chain, 2, 3.0, 2.0)
    length = float(re.search(r"fits is (\S+)", str(refusal.value))[1])
    edges = np.diag(distances(trees.embed(chain, 2, length, 2.0), 2.0), 1)
    np.testing.assert_allclose(edges, length, rtol=0.01)
    with pytest.raises(ValueError, match="too deep"):
        trees.embed(chain, 2, 1.01 * length, 2.0)


@pytest.mark.parametrize(
    ("parents", "message"),
    [
        ([-1, 2, 1], "is its own ancestor"),
        ([-1, 5], "node 1 has the parent 5"),
        ([0.5], "integers"),
    ],
)
def test_what_is_no_tree_is_refused(parents, message):
    with pytest.raises(ValueError, match=message):
        trees.embed(parents, 2, 1.0, 1.0)


def test_ranking_agrees_with_scikit_learn():
    x, pairs = RANDOM.uniform(-0.5, 0.5, (40, 3)), trees.ancestor_pairs(PARENTS)
    between, related = distances(x, 1.0), np.zeros((40, 40), bool)
    related[*pairs.T] = True
    others = ~np.eye(40, dtype=bool)
    precisions = [
        average_precision_score(related[u, others[u]], -between[u, others[u]])
        for u in set(pairs[:, 0])
    ]
    ranks = [1 + np.sum(between[u, others[u] & ~related[u]] < between[u, v]) for u, v in pairs]
    assert trees.ranking(x, pairs, 1.0) == pytest.approx((np.mean(ranks), np.mean(precisions)))
    assert trees.ranking(0 * x, pairs, 1.0).mean_rank > 30  # a tie is no success


def test_cone_energy_is_that_of_the_papers_formula():
    def exact(x, y):
        x, y = (mpmath.matrix(each.tolist()) * mpmath.sqrt(0.5) for each in (x, y))
        xx, yy, xy = (mpmath.fdot(a, b) for a, b in [(x, x), (y, y), (x, y)])
        below = mpmath.sqrt(xx * (1 + xx * yy - 2 * xy)) * mpmath.norm(x - y)
        angle = mpmath.acos((xy * (1 + xx) - xx * (1 + yy)) / below)
        return float(max(angle - mpmath.asin(min(0.2 * (1 - xx) / mpmath.sqrt(xx), 1)), 0))

    x = np.float32(RANDOM.uniform(-0.6, 0.6, (50, 3)) * RANDOM.random((50, 1)))
    y = np.float32(1.2 * x + RANDOM.normal(0, 0.08, x.shape))
    expected = list(map(exact, x, y))
    assert 0.2 < np.mean(np.equal(expected, 0)) < 0.8
    np.testing.assert_allclose(trees.cone_energy(x, y, 0.5, 0.2), expected, atol=1e-5)
    lifted = (lorentz.from_poincare(each, 0.5) for each in (x, y))
    np.testing.assert_allclose(trees.lorentz_cone_energy(*lifted, 0.5, 0.2), expected, atol=1e-5)


@pytest.mark.parametrize("energy", [trees.cone_energy, trees.lorentz_cone_energy])
def test_cone_energy_has_a_gradient_everywhere(energy):
    x = np.float32([[0, 0], [0.5, 0], [0.5, 0], [0.5, 0], [0.01, 0]])
    y = np.float32([[0.5, 0], [0.5, 0], [0.8, 0], [0.2, 0], [0, 0.5]])
    if energy is trees.lorentz_cone_energy:
        x, y = lorentz.from_poincare(np.stack([x, y]), 1.0)
    assert not energy(x, y, 1.0)[:3].any()
    gradients = jax.jit(jax.grad(lambda x, y: energy(x, y, 1.0).sum(), (0, 1)))(x, y)
    assert np.isfinite(gradients).all()
