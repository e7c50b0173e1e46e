"""The recipes. Without this file, any installed `examples` would hide them."""
