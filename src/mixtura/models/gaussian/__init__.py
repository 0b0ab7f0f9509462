"""The flat Gaussian mixture as an estimator."""

# Pickles name this package as the home of what it exports.
from mixtura.models.gaussian.estimator import GaussianMixture

__all__ = ["GaussianMixture"]
