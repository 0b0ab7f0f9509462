"""Kinds of noise, and their estimation."""

# Pickles name this package as the home of what it exports.
from mixtura.imaging.noise.clipped import ClippedNoise
from mixtura.imaging.noise.kinds import CorrelatedNoise, GaussianNoise, Noise
from mixtura.imaging.noise.photons import PoissonGaussianNoise

__all__ = ["ClippedNoise", "CorrelatedNoise", "GaussianNoise", "Noise", "PoissonGaussianNoise"]
