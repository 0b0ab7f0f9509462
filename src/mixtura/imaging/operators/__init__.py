"""Linear degradations of a scene."""

# Pickles name this package as the home of what it exports.
from mixtura.imaging.operators.base import Composition, Identity, Operator

__all__ = ["Composition", "Identity", "Operator"]
