"""The estimators whose components have a mean and a covariance."""

from mixtura.formats.pickles import former_classes

__getattr__ = former_classes(__name__)
