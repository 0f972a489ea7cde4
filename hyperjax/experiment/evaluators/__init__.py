"""What `eval.py --tasks` can measure. Each has its options, measurement, table and plots."""

# Cheapest first, so that a mistake shows before the attacks have run.
EVALUATORS = {
    "accuracy": "hyperjax.experiment.evaluators.accuracy:Accuracy",
    "hierarchy": "hyperjax.experiment.evaluators.hierarchy:Hierarchy",
    "ood": "hyperjax.experiment.evaluators.ood:Detection",
    "geometry": "hyperjax.experiment.evaluators.geometry:Geometry",
    "attacks": "hyperjax.experiment.evaluators.attacks:Attacks",
}
