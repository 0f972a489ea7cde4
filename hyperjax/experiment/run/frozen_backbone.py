"""A backbone that does not train, and so needs to see each image only once."""

import dataclasses
import functools
from collections.abc import Callable, Iterator

import jax
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from hyperjax import cache, data, parallel
from hyperjax.experiment import registry
from hyperjax.experiment.run.inference import apply_to_pixels, bound_method
from hyperjax.experiment.run.network import model_keys
from hyperjax.experiment.workdir.record import Record
from hyperjax.hashing import Checksums, digest, row_checksums
from hyperjax.models import Network
from hyperjax.training import checkpoints
from hyperjax.training.state import Variables

_CACHE_VERSION = 1  # Raise it when a shipped backbone would give other features.
_IMAGES_PER_ENTRY = 2048  # so that a stopped extraction loses little


def split_off(variables: Variables) -> tuple[Variables, Variables]:
    """The backbone's variables, and the rest."""
    backbone = {k: {"backbone": v["backbone"]} for k, v in variables.items() if "backbone" in v}
    rest = {k: {name: v[name] for name in v if name != "backbone"} for k, v in variables.items()}
    return backbone, {k: v for k, v in rest.items() if v or k == "params"}


@dataclasses.dataclass(frozen=True)
class FrozenBackbone:
    network: Network
    variables: Variables  # only the backbone's
    settings: tuple  # all else that decides an image's features
    _known: dict[str, dict[int, np.ndarray]] = dataclasses.field(default_factory=dict, repr=False)

    @classmethod
    def of(cls, record: Record, network: Network, variables: Variables) -> "FrozenBackbone | None":
        config = record.config
        if not config.model.freeze_backbone:
            return None
        own, _ = split_off(variables)
        code = registry.source_hashes(
            {k: v for k, v in registry.own_code(config).items() if "backbone" in k}
        )
        settings = [
            config.model[key] for key in model_keys(registry.configured(config, "model.backbone"))
        ]
        arguments = config.model.backbone, config.model.backbone_args.to_dict(), settings
        return cls(network, own, (_CACHE_VERSION, arguments, code, record.preprocessing))

    @functools.cached_property
    def key(self) -> str:
        return digest(*self.settings, checkpoints.checksum(self.variables))

    def joined(self, rest: Variables) -> Variables:
        """All of the network's variables."""
        return {k: self.variables.get(k, {}) | rest.get(k, {}) for k in self.variables | rest}

    def features(
        self,
        images: data.ResizedImages,
        description: str | None = None,
        mirrored: bool = False,
        may_stop: Callable[[], None] = lambda: None,
    ) -> Float[np.ndarray, "n d"]:
        """The images' features. The cache knows each image by a hash, and so serves any split.

        `may_stop` is called before each new entry of the cache is made.
        """
        if isinstance(images, data.LazyImages):  # Their checksums need no decoding.
            hashes, family = images.stored.checksums, digest(self.key, mirrored, images.view)
        else:
            hashes, family = row_checksums(images), digest(self.key, mirrored)
        wanted, firsts = np.unique(hashes, return_index=True)
        known = self._known.setdefault(family, {})

        def unknown() -> np.ndarray:
            return np.array([each not in known for each in wanted.tolist()])

        if unknown().any():
            known.update(_cached(family, wanted[unknown()]))
        # Every host must extract the same images, whatever its own cache holds.
        absent = firsts[unknown()].tolist()
        missing = np.unique(np.concatenate(parallel.from_every_host(absent))).astype(int)
        extract = Partial(_extract, bound_method(self.network, "extract", self.variables), mirrored)
        for start in range(0, len(missing), _IMAGES_PER_ENTRY):
            may_stop()
            rows = missing[start : start + _IMAGES_PER_ENTRY]
            title = description and f"{description}, {start:,} of {len(missing):,} done"
            features = apply_to_pixels(extract, images[rows], title)
            cache.store(f"features-{family}-{digest(hashes[rows])}", (hashes[rows], features))
            known.update(zip(hashes[rows].tolist(), features, strict=True))
        return np.stack([known[each] for each in hashes.tolist()])

    def as_features(
        self, split: data.Split, with_mirrors: bool, may_stop: Callable[[], None]
    ) -> data.Split:
        """The split, with each image as a column of one or two rows of features."""
        views = [self.features(split.images, "Features", False, may_stop)]
        if with_mirrors:
            views.append(self.features(split.images, "Features of mirror images", True, may_stop))
        return data.Split(np.stack(views, 1)[:, :, None], split.labels, split.class_names)

    def within(self, feed: data.Feed, network: Network) -> data.Feed:
        """A feed that runs the backbone in every step, for augmentation beyond flips."""

        def batch(resident: PyTree, inputs: PyTree, key: PRNGKeyArray) -> data.Batch:
            whole = feed.batch(resident[0], inputs, key)
            return whole._replace(
                images=bound_method(network, "extract", resident[1])(whole.images)
            )

        return feed._replace(resident=(feed.resident, self.variables), batch=batch)


def _cached(family: str, wanted: Checksums) -> Iterator[tuple[int, np.ndarray]]:
    for key in cache.keys(f"features-{family}"):
        head = cache.read(key, 1)
        if head and np.isin(head[0], wanted).any() and (entry := cache.read(key)):
            is_wanted = np.isin(entry[0], wanted)
            yield from zip(entry[0][is_wanted].tolist(), entry[1][is_wanted], strict=True)


def _extract(extract: Partial, mirrored: Array, images: Array) -> Array:
    return extract(jax.numpy.where(mirrored, images[:, :, ::-1], images))
