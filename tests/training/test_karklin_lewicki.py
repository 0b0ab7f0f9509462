import pickle
import pickletools
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from oracle_patches import psnr
from photographs import photograph, with_noise

import mixtura as mx
from mixtura.formats.archive import Archive
from mixtura.imaging.priors.karklin_lewicki_step import BASIS, CovarianceStep
from mixtura.imaging.priors.network import noise_levels
from mixtura.imaging.priors.patches import Grid, Patches
from mixtura.training.tiles import TileBank

SIGMA = 20 / 255


@pytest.fixture(params=[1, 2])
def file(saved, request):
    return saved / f"KarklinLewickiPrior-v{request.param}.mixtura"


def noisy_patches():
    planes = np.float32(with_noise(photograph(40, 40)))[None]
    return Patches.cut(planes, Grid.over(planes, SIGMA, 4, (0, 0)))


def test_learning_raises_the_posterior_and_the_network_follows_it():
    pytest.importorskip("torch")
    image, rng = photograph(128, 128), np.random.default_rng(1)
    clean, patches = TileBank.collect(image, 1, rng).patches(200, rng), noisy_patches()
    costs, misses = [], []
    for steps in (1, 40):
        step = mx.KarklinLewickiPrior.learn(
            image,
            n_features=70,
            n_units=8,
            steps=steps,
            n_patches=50 * steps,
            network_steps=5 * steps,
        )._step
        x = step.dithered(clean / step.scales)
        costs.append(np.median(step.model._cost(x, step.model.infer(x))[0]))
        wanted = CovarianceStep(step.model, step.scales).codes(patches)
        misses.append(
            np.square(step.codes(patches) - wanted).sum() / wanted.var(0).sum() / len(wanted)
        )
    assert costs[1] < costs[0] - 1
    assert misses[1] < 0.7 < misses[0]


def test_the_compiled_network_is_the_trained_one(saved):
    torch = pytest.importorskip("torch")
    from mixtura.training.karklin_lewicki_learning import network

    step, patches = mx.load(saved / "KarklinLewickiPrior-v2.mixtura")._step, noisy_patches()
    weights = {name: torch.tensor(array) for name, array in step.weights.items()}
    inputs = map(torch.from_numpy, (patches.values @ BASIS.T, noise_levels(patches)))
    wanted = network(weights, *inputs).numpy() + step.model.contrast_codes(patches.sigmas[:, None])
    np.testing.assert_allclose(step.codes(patches), wanted, atol=1e-3)


def test_each_format_opens_whole_and_both_inferences_denoise(file, tmp_path):
    clean, prior = photograph(24, 24), mx.load(file)
    network, exact = (
        psnr(clean, mx.denoise(with_noise(clean), SIGMA, preset="fast", prior=chosen))
        for chosen in (prior, prior.with_inference("map"))
    )
    assert network > psnr(clean, with_noise(clean)) + 1.5
    assert network == pytest.approx(exact, abs=0.4)
    prior.with_inference("map").save(tmp_path / "prior")
    loaded, patches = mx.load(tmp_path / "prior"), noisy_patches()
    assert loaded.summary() == prior.summary() | {"inference": "map"}
    np.testing.assert_array_equal(loaded._step.codes(patches), prior._step.codes(patches))


def test_it_pickles_through_its_file(file):
    prior = mx.load(file).with_inference("map")
    data = pickle.dumps(prior)
    words = {word for _, word, _ in pickletools.genops(data) if isinstance(word, str)}
    assert {word for word in words if word.startswith("mixtura.")} == {type(prior).__module__}
    np.testing.assert_equal(vars(pickle.loads(data).to_archive()), vars(prior.to_archive()))


def test_the_second_releases_pickle_held_its_attributes(file):
    prior = mx.load(file)
    opened = object.__new__(mx.KarklinLewickiPrior)
    opened.__setstate__(pickle.loads(pickle.dumps(vars(prior))))
    np.testing.assert_equal(vars(opened.to_archive()), vars(prior.to_archive()))


def test_the_first_formats_network_gives_its_codes(saved):
    step = mx.load(saved / "KarklinLewickiPrior-v1.mixtura")._step
    x = np.cos(np.arange(63, dtype=np.float32))[None]
    np.testing.assert_allclose(step.clean_codes(x)[0, :3], [-0.552, 0.7012, 0.2745], atol=1e-3)


def test_the_same_solver_inpaints_with_it(file):
    clean = photograph(24, 24, colour=True)
    mask = np.random.default_rng(0).random((24, 24)) < 0.3
    filled = mx.inpaint(np.where(mask[..., None], 0, clean), mask, preset="fast", prior=file)
    assert psnr(clean, filled) > 24


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("inference", ["network", "map"])
@pytest.mark.parametrize("sigma", [1e-7, 0.1, 50])
def test_flat_and_wild_patches_stay_finite(file, inference, sigma):
    denoiser = mx.load(file).with_inference(inference).denoiser("fast")
    planes = np.full((1, 8, 24), 0.5, np.float32)
    np.testing.assert_allclose(denoiser.denoise(planes, sigma), planes, atol=1e-5)
    planes[0, 3, 3] = 100
    assert np.abs(denoiser.denoise(planes, sigma)).max() < 101


def test_restoring_imports_no_pytorch(file):
    code = (
        "import sys, numpy, mixtura;"
        "mixtura.denoise(numpy.eye(8), 0.1, preset='fast', prior=sys.argv[1]);"
        "sys.exit('torch' in sys.modules or 'sklearn' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, file], check=True)


@pytest.mark.parametrize("name", ["scales", "features", "weights", "network/hidden"])
@pytest.mark.parametrize("damage", [lambda a: a[..., :-1], lambda a: a * np.nan])
def test_a_damaged_file_is_refused(file, tmp_path, name, damage):
    archive = Archive.read(file)
    arrays = {**archive.arrays, name: damage(archive.arrays[name])}
    replace(archive, arrays=arrays).write(tmp_path / "prior")
    with pytest.raises(ValueError, match="damaged"):
        mx.load(tmp_path / "prior")


def test_mistakes_are_named(file):
    with pytest.raises(ValueError, match="n_features must be an integer from 63"):
        mx.KarklinLewickiPrior.learn(photograph(), n_features=10)
    with pytest.raises(ValueError, match="n_units must be an integer from 1 to 128"):
        mx.KarklinLewickiPrior.learn(photograph(), n_units=200)
    with pytest.raises(ValueError, match="'network' or 'map'"):
        mx.load(file).with_inference("exact")
    with pytest.raises(TypeError, match="learn"):
        mx.KarklinLewickiPrior()
