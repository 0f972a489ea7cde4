"""What a run learns: each task has its checks, its data, its loss and its score in one file."""

TASKS = {
    "classification": "hyperjax.experiment.tasks.classification:Classification",
    "fewshot": "hyperjax.experiment.tasks.fewshot:FewShot",
}
