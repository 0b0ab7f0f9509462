"""Coresets, and how their rows are chosen."""

# Pickles name this package as the home of what it exports.
from mixtura.core.coreset.value import Coreset

__all__ = ["Coreset"]
