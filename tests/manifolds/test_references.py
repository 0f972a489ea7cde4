import numpy as np

from hyperjax.experiment.selfcheck.geometry import read_references

from . import references


def test_the_shipped_references_are_what_the_textbook_formulas_give():
    stored = read_references()
    assert list(stored) == references.OPERATIONS
    for name, cases in stored.items():
        arguments = [values for _, values in sorted(cases["arguments"].items())]
        np.testing.assert_array_equal(cases["exact"], references.exact(name, arguments), name)
        np.testing.assert_array_equal(cases["target"], references.targets(name), name)
