"""A pretrained ResNet on its own, for measuring the geometry of a data set."""

from jax.tree_util import Partial

from hyperjax.data import Preprocessing
from hyperjax.experiment.inference import bound_method
from hyperjax.models import Network, pretrained


def feature_extractor(name_or_file: str) -> tuple[Partial, Preprocessing]:
    """A function from images in [0, 1] to pooled features, and how to prepare images for it."""
    resnet, variables, _ = pretrained.load(name_or_file)
    network = Network(resnet, None, pretrained.MEAN, pretrained.STD)
    nested = {collection: {"backbone": values} for collection, values in variables.items()}
    extract = bound_method(network, "features", nested)
    return extract, Preprocessing((224, 224, 3), 0.875, pretrained.MEAN, pretrained.STD)
