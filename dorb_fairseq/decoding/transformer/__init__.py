"""The tuned path: one piece of code that decodes and re-scores any Transformer that we know."""
