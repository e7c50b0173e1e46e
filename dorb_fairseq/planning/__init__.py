"""Puts the triples of a WebNLG input in the order in which a text should state them."""
