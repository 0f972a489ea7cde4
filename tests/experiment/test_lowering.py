"""What can be checked of the accelerator's program without an accelerator."""

import re

import jax
import numpy as np
import pytest

from hyperjax import parallel
from hyperjax.config import default_config, override
from hyperjax.experiment.starting.start import prepare
from hyperjax.training.loop import make_dispatch

SHORT_RECIPE = {
    "model.backbone": "speednet",
    "model.width": 2,
    "train.optimizer": "muon",
    "train.growth": ((0.5, 0.75),),
}


@pytest.mark.parametrize(
    ("task", "recipe"), [("classification", {}), ("classification", SHORT_RECIPE), ("fewshot", {})]
)
def test_the_step_lowers_for_a_tpu_with_no_float64_and_no_callback(tiny_settings, task, recipe):
    augment = {"augment.resized_crop": True, "augment.jitter": 0.4, "augment.cutout": 2}
    config = override(default_config(), tiny_settings | augment | recipe)
    changes = {"task": task, "model.dtype": "bfloat16", "fewshot.train_way": 3, "fewshot.way": 3}
    images, labels = np.load(f"{config.data.path}/train.npz").values()
    arrays = {part: (images, labels + 3 * i) for i, part in enumerate(["train", "val", "test"])}
    plan = prepare(override(config, changes), arrays=arrays if task == "fewshot" else None)
    feed, stages = plan.stages()
    zeros = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), plan.state_shapes())
    state = parallel.replicate((zeros, feed.resident))
    inputs = jax.tree.map(lambda x: np.stack([x] * 10, 1), parallel.shard(next(feed.inputs(0))))

    dispatch = jax.jit(parallel.per_device(make_dispatch(stages[0])))
    exported = jax.export.export(dispatch, platforms=["tpu"])(
        *state, inputs, *np.zeros((2, 4), np.int32)
    )
    program = exported.mlir_module()
    assert not re.search(r"[x<]f64>|custom_call @\w*callback|stablehlo.(send|outfeed)", program)
    lines = program.splitlines()
    convolutions = [line for line in lines if "stablehlo.convolution" in line]
    assert convolutions and all("xbf16>" in line for line in convolutions)
    products = [line for line in lines if "stablehlo.dot_general" in line]
    assert products
    # Only Muon may use tensor cores. Its products are of matrices, with no batch of images.
    rough = [line for line in products if "HIGHEST" not in line]
    assert bool(rough) == bool(recipe)
    assert all(re.search(r"-> tensor<\d+x\d+xf32>", line) for line in rough)
