"""What `eval.py --tasks` can measure. Each has its options, measurement, table and plots."""
