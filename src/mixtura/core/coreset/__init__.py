"""Coresets, and how their rows are chosen."""

from mixtura.formats.pickles import former_classes

__getattr__ = former_classes(__name__)
