"""The choice among kinds of noise, from a removal that is known exactly."""

import math

import numpy as np
import pytest

from mixtura.imaging.intensity import IntensityMap
from mixtura.imaging.noise.fitting import Range, fitted_noise
from mixtura.imaging.noise.removal import Removal

GROUND = 150.0
SHAPE = 8, 64, 64, 1


def fitted_sigma(noise):
    """On an even ground, in an 8-bit picture whose least value is 0, as that of counts may be."""
    intensity = IntensityMap.fit(np.arange(256.0), 0.0)
    ground = np.full(SHAPE, GROUND)
    removal = Removal(
        intensity.forward(ground + noise), intensity.forward(ground), np.zeros(SHAPE, bool)
    )
    fit = fitted_noise([removal], intensity, Range(-math.inf, math.inf, least=0.0, quantum=1.0))
    return math.sqrt(np.mean(fit.noise.variance(ground[0])))


@pytest.mark.parametrize("seed", range(3))
def test_faint_patchy_grain_is_not_taken_for_photon_counts(seed):
    rng = np.random.default_rng(seed)
    sigmas = np.ones(SHAPE)
    sigmas[:2] = 4
    noise = sigmas * rng.normal(size=SHAPE)
    assert fitted_sigma(noise) < 1.1 * noise.std()


def test_photon_counts_get_their_exact_variance():
    noise = np.random.default_rng(0).poisson(GROUND, SHAPE) - GROUND
    assert fitted_sigma(noise) == pytest.approx(math.sqrt(GROUND))
