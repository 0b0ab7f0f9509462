"""Immutable values, and the algorithms on them."""
