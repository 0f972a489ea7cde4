import jax
import jax.numpy as jnp
import numpy as np
import pytest

from hyperjax.errors import UserError
from hyperjax.models import Conv4, LeNet, ResNet, SpeedNet, WideResNet, whitening_kernel
from hyperjax.models.vgg import VGG16
from hyperjax.models.vit import ViT

pytestmark = pytest.mark.usefixtures("quick_compilation")


def shapes(backbone, size, channels=3):
    images = jax.ShapeDtypeStruct((2, size, size, channels), np.float32)
    return jax.eval_shape(backbone.init_with_output, jax.random.key(0), images)


# Published totals, of which a linear head over the classes is part.
@pytest.mark.parametrize(
    ("backbone", "classes", "dim", "published"),
    [
        (ResNet(18), 1000, 512, 11_689_512),
        (ResNet(34), 1000, 512, 21_797_672),
        (ResNet(50), 1000, 2048, 25_557_032),
        (ResNet(18, stem="small"), 10, 512, 11_173_962),
        (ViT(), 1000, 384, 22_050_664),
        (VGG16(), 1000, 4096, 138_357_544),
        (WideResNet(40, 2), 10, 128, 2_243_546),
        (WideResNet(28, 10), 10, 640, 36_479_194),
    ],
)
def test_parameter_counts_are_the_published_ones(backbone, classes, dim, published):
    features, variables = shapes(backbone, 224)
    assert features.shape == (2, dim)
    count = sum(leaf.size for leaf in jax.tree.leaves(variables["params"]))
    assert count + classes * (dim + 1) == published


def test_lenet_and_conv4_have_the_stated_layers():
    kernels = [layer["kernel"].shape for layer in shapes(LeNet(), 28, 1)[1]["params"].values()]
    assert kernels == [(5, 5, 1, 20), (5, 5, 20, 50), (800, 100), (100, 100), (100, 64)]
    features, variables = shapes(Conv4(1024), 84)
    widths = [variables["params"][f"conv{i}"]["kernel"].shape[-1] for i in (1, 2, 3, 4)]
    assert (features.shape, widths) == ((2, 1024), [64, 64, 64, 1024])


@pytest.mark.parametrize(("size", "channels"), [(2, 1), (8, 1), (45, 3)])
def test_speednet_has_the_stated_layers_at_any_size(size, channels):
    features, variables = shapes(SpeedNet(), size, channels)
    kernels = [x.shape[1:] for x in jax.tree.leaves(variables["params"]) if x.ndim == 4]
    assert features.shape == (2, 768)
    assert kernels[:3] == [(3, 8 * channels, 64), (1, 64, 64), (1, 64, 64)]
    assert kernels[3:6] == [(3, 64, 256), (3, 256, 192), (1, 192, 256)]
    assert kernels[6:] == [(2, 256, 768), (3, 768, 512), (3, 512, 768)]


def test_speednets_filters_start_as_the_identity():
    def one_kernel(key):  # XLA then compiles the random draws of no other layer.
        return SpeedNet(2).init(key, jnp.zeros((1, 8, 8, 3)))["params"]["group2"]["conv1"]["kernel"]

    kernel = np.asarray(jax.jit(one_kernel)(jax.random.key(0)))
    np.testing.assert_array_equal(kernel[1, 1, :, :2], np.eye(2))
    assert np.count_nonzero(kernel[..., :2]) == 2
    assert kernel[..., 2:].all() and np.abs(kernel[..., 2:]).max() < 18**-0.5


def test_whitening_stays_finite_on_images_with_nothing_to_whiten():
    assert np.abs(whitening_kernel(np.ones((1, 2, 2, 3)))).max() == pytest.approx(5e-4**-0.5)


@pytest.mark.parametrize(
    ("backbone", "message"),
    [(LeNet(), "at least 16 × 16"), (Conv4(), "at least 16 × 16")],
)
def test_an_impossible_backbone_says_why(backbone, message):
    with pytest.raises(UserError, match=message):
        shapes(backbone, 8)
