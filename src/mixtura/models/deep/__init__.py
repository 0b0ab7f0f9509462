"""The deep Gaussian mixture as an estimator."""

from mixtura.formats.pickles import former_classes

__getattr__ = former_classes(__name__)
