"""`dorb tune`: from a model and data to a better model and its evidence. Start at `tuner.py`."""
