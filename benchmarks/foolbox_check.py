"""FGSM and PGD beside Foolbox's, image by image, on a trained run.

python benchmarks/foolbox_check.py WORKDIR [--images=200] [--data=PATH]
"""

import argparse

import foolbox
import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from hyperjax.evaluation.attacks import FGSM, PGD
from hyperjax.evaluation.robustness import Attacker
from hyperjax.experiment import load
from hyperjax.experiment.evaluators.attacks import Attacks, epsilon_label, logits_of
from hyperjax.experiment.evaluators.context import Context
from hyperjax.report.tables import Table, percent, to_markdown


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workdir")
    parser.add_argument("--images", type=int, default=200)
    parser.add_argument("--data", help="where the run's data is now")
    arguments = parser.parse_args()

    context = Context(load(arguments.workdir), arguments.data)
    test, budget = context.test, Attacks().budget(context)
    rows = context.sample(len(test.labels), arguments.images)
    model = Partial(logits_of, context.run.forward)
    attacker = Attacker(model, budget.epsilons)
    targets = attacker.aim(test.images[rows], test.labels[rows], rows)
    peer = foolbox.JAXModel(jax.jit(model), bounds=(0, 1))

    pairs = {"FGSM": (FGSM, foolbox.attacks.FGSM())}
    for name, random_start in (("PGD from the image", False), ("PGD, random start", True)):
        options = {"steps": budget.steps, "random_start": random_start}
        pairs[name] = PGD(**options), foolbox.attacks.LinfPGD(rel_stepsize=0.25, **options)

    lines = []
    for name, (attack, peer_attack) in pairs.items():
        ours = attacker.survivors(attack, targets)
        inputs = jnp.asarray(targets.images), jnp.asarray(targets.labels)
        *_, broken = peer_attack(peer, *inputs, epsilons=budget.epsilons)
        theirs = ~np.asarray(broken).T
        for epsilon, a, b in zip(budget.epsilons, ours.T, theirs.T, strict=True):
            shares = percent(a.mean()), percent(b.mean())
            lines.append([name, epsilon_label(epsilon), *shares, str(np.sum(a != b))])
    title = f"Accuracy (%) on {len(rows)} images, beside Foolbox {foolbox.__version__}"
    columns = ["Attack", "ε", "hyperjax", "Foolbox", "Images that differ"]
    print(to_markdown(Table(title, columns, lines)))


if __name__ == "__main__":
    main()
