"""Tools for work on this project. Without this file, any installed `scripts` would hide them."""
