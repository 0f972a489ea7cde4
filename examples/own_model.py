"""Put the Poincaré head, with learned curvature, on a model of your own."""

import flax.linen as nn
import jax
import optax
from sklearn.datasets import load_digits

from hyperjax.nn import Curvature, PoincareMLR
from hyperjax.optim import riemannian_adam


class Classifier(nn.Module):
    @nn.compact
    def __call__(self, images: jax.Array) -> jax.Array:
        features = nn.Dense(8)(nn.relu(nn.Dense(64)(images / 16)))
        return PoincareMLR(num_classes=10, c=1.0)(features, Curvature(1.0)())


def main() -> None:
    images, labels = load_digits(return_X_y=True)
    train, test = slice(None, 1400), slice(1400, None)
    model, optimiser = Classifier(), riemannian_adam(0.01)

    def loss(params: optax.Params, images: jax.Array, labels: jax.Array) -> jax.Array:
        logits = model.apply(params, images)
        return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()

    @jax.jit
    def step(params: optax.Params, state: optax.OptState, *batch: jax.Array) -> tuple:
        updates, state = optimiser.update(jax.grad(loss)(params, *batch), state, params)
        return optax.apply_updates(params, updates), state

    params = jax.jit(model.init)(jax.random.key(0), images[:1])
    state = optimiser.init(params)
    for _ in range(200):
        params, state = step(params, state, images[train], labels[train])
    predictions = jax.jit(model.apply)(params, images[test]).argmax(axis=-1)
    print(f"test accuracy: {(predictions == labels[test]).mean():.3f}")


if __name__ == "__main__":
    main()
