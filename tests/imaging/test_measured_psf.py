"""A PSF as it is measured, or as an FFT takes it, against the true one."""

import numpy as np
import pytest
from photographs import photograph, psnr, with_noise
from scipy import ndimage, special

import mixtura as mx
from mixtura.imaging.operators.measured import mended


def radii(side):
    return np.hypot(*np.ogrid[-(side // 2) : (side + 1) // 2, -(side // 2) : (side + 1) // 2])


def shake(rng, side=21):
    steps = ndimage.gaussian_filter1d(rng.normal(size=(2, 300)), 20).cumsum(axis=1)
    path = (steps - steps.mean(axis=1, keepdims=True)) * (side / 2 - 3) / np.ptp(steps)
    return ndimage.gaussian_filter(np.histogram2d(*path, side, [(-side / 2, side / 2)] * 2)[0], 0.6)


def any_psf(seed):
    rng = np.random.default_rng(seed)
    side, width = int(rng.integers(17, 32)), rng.uniform(1, 2.2)
    kinds = [
        np.exp(-0.5 * (radii(side) / width) ** 2),
        (1 + (radii(side) / width) ** 2) ** -3,
        np.pad(mx.Blur.disc(2 * width).psf, 3),
        shake(rng),
    ]
    return kinds[seed % 4] / kinds[seed % 4].max(), rng


def error(found, true):
    """The largest error in the transfer function, each PSF about its own centre."""
    spectra = []
    for psf in (found, true / true.sum()):
        padded = np.pad(psf, [(0, 64 - side) for side in psf.shape])
        spectra.append(np.fft.fft2(np.roll(padded, [-(n // 2) for n in psf.shape], (0, 1))))
    return abs(spectra[0] - spectra[1]).max()


@pytest.mark.parametrize("seed", range(24))
def test_a_background_is_taken_away(seed):
    psf, rng = any_psf(seed)
    level = rng.uniform(0.01, 0.05)
    with pytest.warns(match="flat background"):
        found = mended(mx.Blur(rng.normal(psf + level, level * rng.choice([0, 0.1]))))
    assert error(found.psf, psf) < 0.05


@pytest.mark.parametrize("seed", range(24))
def test_a_wrapped_psf_is_centred_on_its_first_pixel(seed):
    psf, _ = any_psf(seed)
    with pytest.warns(match="wraps around its corners"):
        assert error(mended(mx.Blur(np.fft.ifftshift(psf))).psf, psf) < 1e-3


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("side", [1, 2, 3, 5, 8, 11, 21, 40])
def test_a_psf_with_neither_fault_is_left_alone(side):
    r, rng = radii(side), np.random.default_rng(side)
    psfs = [np.exp(-0.5 * (r / sigma) ** 2) for sigma in (0.4, 1, 2, 5)]
    psfs += [(1 + (r / 2) ** 2) ** -power for power in (1.5, 2.5)]
    psfs += [(special.j1(r + 1e-9) / (r + 1e-9)) ** 2, np.ones_like(r), rng.random(r.shape)]
    psfs += [abs(r - side / 2 + 1.5) < 1.1, np.histogram(np.sin(np.arange(999)), side)[0][None]]
    blurs = [*map(mx.Blur, psfs), mx.Blur.disc(side / 3), mx.Blur.motion(side, 20 * side)]
    for blur in (*blurs, mx.Blur(any_psf(side)[0]), mx.Blur([[1, 0, 0, 0, 0.5]])):
        assert mended(blur) is blur


def test_a_psf_far_from_its_centre_gets_a_warning():
    with pytest.warns(match="14 pixels from its array's centre"):
        mended(mx.Blur(np.pad(mx.Blur.disc(2).psf, (0, 20))))


def test_deblur_and_the_command_mend_it_and_a_blur_is_taken_as_it_is(cli, tmp_path):
    psf, sharp = any_psf(0)[0], photograph()
    blurred = with_noise(ndimage.convolve(sharp, psf / psf.sum()), 0.01)
    best = psnr(mx.deblur(blurred, psf, 0.01), sharp)
    for faulty in (psf + 0.03, np.fft.ifftshift(psf)):
        with pytest.warns(match="the PSF") as caught:
            assert psnr(mx.deblur(blurred, faulty, 0.01), sharp) > best - 0.1
        assert caught[0].filename == __file__
        assert psnr(mx.deblur(blurred, mx.Blur(faulty), 0.01), sharp) < best - 2
    np.save(tmp_path / "psf.npy", psf + 0.03)
    arguments = tmp_path / "absent.png", tmp_path / "out.png", "--blur", tmp_path / "psf.npy"
    assert "warning: the PSF has a flat background" in cli("restore", *arguments).err


@pytest.mark.filterwarnings("error:the PSF wraps")
@pytest.mark.parametrize("turns", range(4))
def test_a_shake_that_pauses_at_both_ends_of_a_tight_array_is_left_alone(turns):
    psf = np.zeros((15, 9))
    psf[:4, 3:6] = psf[-5:, 3:6] = 1
    blur = mx.Blur(np.rot90(psf, turns))
    assert mended(blur) is blur
