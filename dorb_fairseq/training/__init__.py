"""One update, and the run that updates make up. Start at `update.py`.

Shapes: B inputs, K samples of each, T steps, R rewards, N chosen tokens, V vocabulary entries,
C decoder width, S reference steps.
"""
