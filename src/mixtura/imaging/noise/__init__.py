"""Kinds of noise, and their estimation."""

# Pickles name this package as the home of what it exports.
from mixtura.imaging.noise.kinds import (
    ClippedNoise,
    CorrelatedNoise,
    GaussianNoise,
    Noise,
    PoissonGaussianNoise,
)

__all__ = ["ClippedNoise", "CorrelatedNoise", "GaussianNoise", "Noise", "PoissonGaussianNoise"]
