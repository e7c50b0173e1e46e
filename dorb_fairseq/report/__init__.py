"""`dorb report`: from the files in a save folder to one HTML page, and to plots for a paper."""
