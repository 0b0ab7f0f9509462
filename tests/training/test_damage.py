"""The simulator that a blind gate learns from."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from photographs import photograph
from scipy import stats

from mixtura.training.damage import camera, draws, handling, noises, scenes
from mixtura.training.damage.draws import Pair
from mixtura.training.damage.simulation import CLEAN, SOURCES, simulate
from mixtura.training.examples import Example

COLOUR = np.moveaxis(photograph(96, 96, colour=True), 2, 0).astype(np.float32)
GREY = draws.luma(COLOUR)
SEEDS = st.integers(0, 2**32)


def flat(level, channels=1, side=128):
    return np.full((channels, side, side), level, np.float32)


def neighbour_correlation(noise):
    return np.corrcoef(noise[..., 1:].ravel(), noise[..., :-1].ravel())[0, 1]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("source", SOURCES)
@settings(max_examples=25, derandomize=True, deadline=None)
@given(seed=SEEDS, is_colour=st.booleans())
def test_a_pair_is_finite_repeatable_and_damaged_unless_clean(source, seed, is_colour):
    tile = COLOUR if is_colour else GREY
    before = tile.copy()
    pair, again = (simulate(np.random.default_rng(seed), tile, source) for _ in range(2))
    np.testing.assert_array_equal(pair, again)
    np.testing.assert_array_equal(tile, before)
    assert pair.damaged.shape == pair.clean.shape
    assert len(pair.clean) == len(tile)
    assert min(pair.clean.shape[1:]) >= 0.6 * 96
    assert np.isfinite(pair).all()
    if source != "compressed":  # A blank scene may survive compression.
        assert np.array_equal(*pair) == (source in CLEAN)


@pytest.mark.parametrize(
    "make",
    [
        scenes.photograph,
        scenes.softened,
        scenes.harsh,
        scenes.patterned,
        scenes.pixel_art,
        scenes.shaken,
        scenes.blank,
        scenes.page_of_print,
        scenes.glowing,
        scenes.filaments,
        scenes.stars,
        scenes.screenshot,
    ],
    ids=lambda make: make.__name__,
)
@pytest.mark.parametrize("tile", [GREY, COLOUR], ids=["grey", "colour"])
def test_scenes_fill_the_tile_and_stay_between_black_and_white(make, tile):
    made = np.array([make(np.random.default_rng(seed), tile) for seed in range(8)])
    assert made.shape[1:] == tile.shape
    assert -1e-6 <= made.min() < made.max() <= 1 + 1e-6
    assert np.ptp(made, axis=0).mean() > 0.005


@pytest.mark.parametrize(
    "record", [noises.white_noise, noises.grain, noises.photons, noises.speckle]
)
def test_noise_keeps_the_mean_light(record):
    ratios = [
        pair.damaged.mean() / pair.clean.mean()
        for pair in (record(np.random.default_rng(seed), flat(0.5)) for seed in range(40))
    ]
    assert np.median(ratios) == pytest.approx(1, abs=0.01)


def test_photon_noise_grows_as_the_light_and_speckle_as_its_square():
    scene = np.concatenate([flat(0.1), flat(0.4)], axis=2)
    slopes = {noises.photons: [], noises.speckle: []}
    for record, found in slopes.items():
        for seed in range(30):
            damaged, clean = record(np.random.default_rng(seed), scene)
            dark, bright = (np.var(half) for half in np.split(damaged - clean, 2, axis=2))
            found.append(np.log(bright / dark) / np.log(clean.max() / clean.min()))
    assert np.quantile(slopes[noises.photons], 0.8) == pytest.approx(1, abs=0.1)
    assert np.median(slopes[noises.speckle]) == pytest.approx(2, abs=0.1)


def test_cameras_differ_widely_in_strength_and_grain():
    shots = [camera.camera_shot(np.random.default_rng(seed), flat(0.5, 3)) for seed in range(40)]
    errors = [draws.luma(damaged - clean) for damaged, clean in shots]
    assert np.ptp(np.log10([error.std() for error in errors])) > 1
    assert np.ptp([neighbour_correlation(error) for error in errors]) > 0.5


@given(seed=SEEDS)
@settings(max_examples=20, derandomize=True)
def test_every_way_of_demosaicing_keeps_a_flat_colour(seed):
    colour = np.broadcast_to(np.float32([0.2, 0.5, 0.7])[:, None, None], (3, 16, 16))
    np.testing.assert_allclose(
        camera._demosaiced(np.random.default_rng(seed), colour, 0 * colour), colour, 1e-5
    )


@pytest.mark.parametrize("seed", range(4))
def test_a_halftone_has_the_tone_of_its_scene(seed):
    damaged, clean = noises.halftone(np.random.default_rng(seed), flat(0.3))
    assert damaged.mean() == pytest.approx(clean.mean(), abs=0.03)
    assert damaged.std() > 0.03


def test_stripes_run_the_whole_height_and_impulses_are_few():
    rng, pair = np.random.default_rng(0), Pair(flat(0.5), flat(0.5))
    striped = noises.with_stripes(rng, pair).damaged
    assert np.ptp(striped, axis=1).max() == 0 < striped.std()
    spiked = [noises.with_impulses(rng, pair).damaged - 0.5 for _ in range(10)]
    assert 0 < np.mean(np.not_equal(spiked, 0)) < 0.1
    assert stats.kurtosis(spiked, axis=None) > 10


@pytest.mark.parametrize("seed", range(8))
def test_handling_keeps_the_two_pictures_in_register(seed):
    rng, pair = np.random.default_rng(seed), Pair(COLOUR, COLOUR)
    np.testing.assert_array_equal(*handling.rescaled(rng, pair))
    np.testing.assert_array_equal(*handling.annotated(rng, pair))
    np.testing.assert_array_equal(*handling.false_coloured(rng, Pair(GREY, GREY)))
    damaged, clean = map(draws.luma, handling.compressed(rng, pair, 95))
    assert np.std(damaged - clean) < 0.02 < np.std(damaged[:, 1:] - clean[:, :-1])


@pytest.mark.parametrize("sigma", [0.01, 0.1])
def test_the_level_of_white_noise_is_its_sigma(sigma):
    noisy = GREY + sigma * draws.white(np.random.default_rng(0), GREY.shape)
    log_levels, shares = Example(noisy, GREY, None).log_levels()
    assert shares.sum() == pytest.approx(1)
    np.testing.assert_allclose(np.exp(log_levels[shares > 0.05]), sigma, rtol=0.1)
