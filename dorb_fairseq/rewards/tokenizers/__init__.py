"""Splits texts into the words that the rewards compare."""
