"""The deep Gaussian mixture as an estimator."""

# Pickles name this package as the home of what it exports.
from mixtura.models.deep.estimator import DeepGaussianMixture

__all__ = ["DeepGaussianMixture"]
