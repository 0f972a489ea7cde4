"""All that happens before the first step: checking the config, and planning the run."""
