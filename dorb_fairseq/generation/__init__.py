"""`dorb generate`: any model that we take, from its inputs to one plain output for each."""
