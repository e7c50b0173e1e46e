"""Shows a word's prior, as training would compute it."""
