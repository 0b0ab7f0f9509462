import numpy as np
import pytest

from mixtura._kernels.patches.densities import LEAST_LOG, exp_from_peaks


@pytest.mark.parametrize("width", [1, 16, 37])
def test_densities_from_their_peaks_match_numpy(width):
    rng = np.random.default_rng(width)
    logs, peaks = (20 * rng.standard_normal(s, "f") for s in ((3, 5, width), (3, width)))
    highest = np.maximum(peaks, logs.max(axis=1))
    expected = np.exp(np.maximum(logs - highest[:, None], LEAST_LOG))
    exp_from_peaks(logs, peaks)
    np.testing.assert_array_equal(peaks, highest)
    np.testing.assert_allclose(logs, expected, rtol=2e-5)
