"""Immutable values, and the algorithms on them."""

from mixtura._moved import forward

forward(__name__, merge_tree="coreset.merge_tree")
