"""The inner loops of the word-based rewards, compiled by numba, and the arrays that they take."""
