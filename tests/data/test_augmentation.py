import itertools

import jax
import numpy as np
import pytest
from PIL import Image, ImageEnhance

from hyperjax.data import Augmentation
from hyperjax.data.feeds import augmentation
from hyperjax.errors import UserError

PIXELS = np.random.default_rng(0).integers(1, 256, size=(10, 12, 3), dtype=np.uint8)


def augmented(count, pixels=PIXELS, **options):
    def one(key):
        return augmentation.augment(pixels, None, key, Augmentation(**options), pixels.shape)

    return np.asarray(jax.jit(lambda: jax.vmap(one)(jax.random.split(jax.random.key(0), count)))())


@pytest.mark.parametrize("mode", ["constant", "reflect"])
def test_flip_and_pad_give_every_padded_crop_and_nothing_else(mode):
    padded = np.pad(PIXELS, ((2, 2), (2, 2), (0, 0)), mode)
    crops = {
        padded[top : top + 10, left : left + 12][:, ::direction].tobytes()
        for top, left, direction in itertools.product(range(5), range(5), (1, -1))
    }
    images = augmented(600, flip=True, pad=2, reflect=mode == "reflect") * 255
    np.testing.assert_allclose(images, np.rint(images), atol=1e-4)
    assert {image.tobytes() for image in np.rint(images).astype(np.uint8)} == crops


@pytest.mark.parametrize("size", [(4, 3), (16, 20)])
def test_resized_crop_matches_pillow(size):
    plane = PIXELS[..., 0].astype(np.float32)
    left, top, width, height = box = 0.1, 0.25, 0.8, 0.75
    pixel_box = 12 * left, 10 * top, 12 * (left + width), 10 * (top + height)
    expected = Image.fromarray(plane).resize(size[::-1], Image.Resampling.BILINEAR, pixel_box)
    found = jax.jit(augmentation._resized_crop, static_argnums=2)(plane[None], box, size)
    np.testing.assert_allclose(found[0], expected, atol=1e-3)


def test_jitter_matches_pillow():
    expected = ImageEnhance.Brightness(Image.fromarray(PIXELS)).enhance(1.3)
    expected = ImageEnhance.Color(ImageEnhance.Contrast(expected).enhance(0.7)).enhance(0.6)
    found = jax.jit(augmentation._jitter)(PIXELS.transpose(2, 0, 1) / 255, 1.3, 0.7, 0.6)
    # Pillow truncates to 8 bits at each of the three stages.
    np.testing.assert_allclose(np.transpose(found, (1, 2, 0)) * 255, expected, atol=3)


def test_jitter_covers_its_range():
    factors = augmented(500, np.full((2, 2, 1), 102, np.uint8), jitter=0.4) / 0.4
    np.testing.assert_allclose([factors.min(), factors.max()], [0.6, 1.4], atol=0.01)


def test_cutout_fills_one_square_with_the_mean():
    images = augmented(200, cutout=4)
    changed = ~np.isclose(images, PIXELS / 255).all(axis=-1)
    np.testing.assert_allclose(images[changed] - PIXELS.mean(axis=(0, 1)) / 255, 0, atol=1e-6)
    heights, widths = changed.any(axis=2).sum(axis=1), changed.any(axis=1).sum(axis=1)
    assert (changed.sum(axis=(1, 2)) == heights * widths).all()
    assert set(heights) == set(widths) == {2, 3, 4}  # Less than 4 over an edge.
    assert changed.any(axis=0).all()


@pytest.mark.parametrize("aspect", [0.5, 1.0, 1.5])
def test_crop_boxes_have_the_areas_and_ratios_of_the_recipe(aspect):
    draws = np.random.default_rng(0).random((1000, *augmentation.CROP_DRAWS))
    left, top, width, height = np.array([augmentation.crop_box(d, aspect, np) for d in draws]).T
    assert min(left.min(), top.min()) >= 0
    assert max((left + width).max(), (top + height).max()) <= 1
    assert 0.08 <= (width * height).min() < 0.09
    assert (width * height).max() > 0.9 * min(4 / 3 * aspect, 4 / 3 / aspect, 1)
    ratios = aspect * width / height
    np.testing.assert_allclose([ratios.min(), ratios.max()], [3 / 4, 4 / 3], atol=0.01)


def test_a_panorama_falls_back_to_its_centre():
    box = augmentation.crop_box(np.full(augmentation.CROP_DRAWS, 0.9), 40 / 3, np)
    np.testing.assert_allclose(box, [0.45, 0, 0.1, 1])


def test_a_negative_amount_is_refused():
    with pytest.raises(UserError, match="pad"):
        Augmentation(pad=-1)
