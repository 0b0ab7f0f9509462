import shutil
from functools import partial

import numpy as np
import pytest
import torch
from oracle_patches import blocks, psnr
from photographs import photograph, with_noise
from PIL import Image
from scipy import ndimage

import mixtura as mx
from mixtura.imaging.priors.filters import FilterBank
from mixtura.imaging.priors.network import SIGMA_RANGE
from mixtura.imaging.priors.patches import Grid, Patches
from mixtura.imaging.priors.presets import splitting
from mixtura.training import checkpoint, learn, tiles
from mixtura.training.merging import merged
from mixtura.training.tiles import TileBank

SMALL = {"n_components": 6, "n_patches": 6000}
IMAGES = [blocks((128, 128), seed) for seed in range(1, 5)]
CLEAN = blocks((64, 64))
NOISY = CLEAN + np.random.default_rng(0).normal(0, 0.1, CLEAN.shape)


def quality(prior, preset="fast"):
    return psnr(mx.denoise(NOISY, 0.1, prior=prior, preset=preset), CLEAN)


@pytest.fixture(scope="module")
def prior():
    return mx.learn_prior(IMAGES, gate_steps=80, batch_size=2, **SMALL)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "images").mkdir()
    for number, image in enumerate(IMAGES):
        Image.fromarray(np.uint8(255 * image)).save(tmp_path / "images" / f"{number}.png")
    return tmp_path / "images"


def test_a_learned_prior_denoises_with_every_gate(prior):
    assert prior.gates == ("noise-aware", "iterated", "exact")
    exact = quality(prior.with_gate("exact"))
    assert exact > psnr(NOISY, CLEAN) + 6
    assert quality(prior) > exact - 0.5


def exact_choice_for_clean(prior, values, grid):
    """What the iterated gate is taught to answer."""
    faint = np.full(len(values), SIGMA_RANGE[0], np.float32)
    patches = Patches(values / faint[:, None], grid._replace(sigmas=faint))
    return prior._patch_gate("exact")(patches)


def test_the_iterated_gate_learns_the_choice_for_clean_patches(prior):
    planes = np.float32(CLEAN[None])
    patches = Patches.cut(planes, Grid.over(planes, SIGMA_RANGE[0], 2, (0, 0)))
    due, chosen = (prior._patch_gate(name)(patches) for name in ("exact", "iterated"))
    assert np.mean(due.components == chosen.components) > 0.8  # Untrained, it is 0.6 to 0.7.


def test_the_iterated_gate_denoises_as_well_as_its_rounds_allow(prior):
    # The exact gate is no yardstick. On some seeds EM finds a component for flat patches, which
    # gains that gate 2 dB, and which rounds that start from the noisy patch seldom reach, even if
    # every answer is exact. So the yardstick is those same rounds, with exact answers.
    bank = FilterBank.of(prior.parts.components)

    def exact_rounds(patches):
        estimate = patches.values
        for _ in range(3):
            choice = exact_choice_for_clean(prior, estimate * patches.sigmas[:, None], patches.grid)
            estimate = bank(patches, choice)[:, 0]
        return choice

    learned, ideal = (
        psnr(splitting(gate, bank, "fast").denoise(np.float32(NOISY[None]), 0.1)[0], CLEAN)
        for gate in (prior._patch_gate("iterated"), exact_rounds)
    )
    assert learned > ideal
    assert learned > psnr(NOISY, CLEAN) + 4.5


def test_tuning_lowers_the_error_and_leaves_pytorch_as_it_was(prior):
    state = torch.get_rng_state()
    tune = {"presets": ["fast"], "batch_size": 2}
    barely = mx.learn_prior(IMAGES, start=prior, tune_steps=1, **tune)
    tuned = mx.learn_prior(IMAGES, start=prior, tune_steps=80, **tune)
    resumed = mx.learn_prior(IMAGES, start=tuned, tune_steps=1, **tune)
    assert tuned.gate == "context"
    assert quality(tuned) > quality(barely) + 0.5
    assert quality(resumed) == pytest.approx(quality(tuned), abs=0.3)
    assert len(resumed.parts.history) == 3
    assert torch.equal(state, torch.get_rng_state())


def test_the_prior_does_not_depend_on_units():
    plain = mx.learn_prior(IMAGES, gate_steps=0, **SMALL)
    scaled = mx.learn_prior((1e4 * image + 1e9 for image in IMAGES), gate_steps=0, **SMALL)
    assert quality(scaled) == pytest.approx(quality(plain), abs=0.1)


@pytest.mark.parametrize(("scale", "offset"), [(1e4, 1e9), (3, -7), (1e-60, 0), (1e60, 0)])
def test_the_bank_is_the_same_to_the_bit_in_any_units(scale, offset):
    # One value rounded otherwise can send EM to another optimum, which may be a decibel away.
    plain, scaled = (
        TileBank.collect(images, 1, np.random.default_rng(0)).tiles
        for images in (IMAGES, [scale * image + offset for image in IMAGES])
    )
    np.testing.assert_array_equal(scaled, plain)


def gain_from_its_own_prior(clean, sigma, scored=...):
    noisy, prior = with_noise(clean, sigma), mx.learn_prior(clean, gate_steps=0, **SMALL)
    result = mx.denoise(noisy, sigma, prior=prior, preset="fast")
    return psnr(result[scored], clean[scored]) - psnr(noisy[scored], clean[scored])


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("peak", [50, 1e4, 1e30])
def test_bright_spots_do_not_shift_the_scale_that_a_prior_is_learned_on(peak):
    clean = photograph(128, 192).copy()
    clean[20::60, 30::90] = peak
    # So small a prior cannot learn a spot at each place in a patch, so those patches are left out.
    apart = ndimage.maximum_filter(clean, 15) < peak
    assert gain_from_its_own_prior(clean, 15 / 255, apart) > 2.5


def test_a_prior_is_learned_from_a_few_marks_on_a_blank_ground():
    clean = np.zeros((128, 192))
    clean[10::30, 11::40] = 500
    assert gain_from_its_own_prior(clean, 10) > 12


def test_channels_follow_the_first_image_unless_given():
    colour = np.moveaxis(blocks((3, 40, 40)), 0, 2)
    tiny = {"n_components": 1, "n_patches": 2000, "gate_steps": 0}
    assert mx.learn_prior(colour, **tiny).channels == 3
    assert mx.learn_prior([colour, IMAGES[0]], channels=1, **tiny).channels == 1


def test_a_deep_mixture_makes_a_prior():
    deep = mx.learn_prior(IMAGES, layers=(3, 2), n_components=5, n_patches=4000, gate_steps=0)
    assert len(deep.mixture.weights) == 5
    assert quality(deep) > psnr(NOISY, CLEAN) + 5


def test_the_bank_is_bounded_and_samples_every_image(monkeypatch):
    monkeypatch.setattr(tiles, "MAX_VALUES", 20 * 128 * 128)
    across, down = np.mgrid[:128, :128]
    bank = TileBank.collect([across] * 100 + [down] * 100, 1, np.random.default_rng(0))
    assert len(bank.tiles) == 20
    assert 4 < (np.ptp(bank.tiles[:, 0, 0], axis=1) > 0).sum() < 16


@pytest.mark.parametrize(
    ("images", "options", "message"),
    [
        ([], {}, "nothing to learn from"),
        ([np.ones((32, 32))], {}, "blank"),
        ([np.ones((4, 32))], {}, "smaller than one 8x8 patch"),
        ([np.full((32, 32), np.nan)], {}, "image 0 has NaN"),
        (IMAGES, {"n_components": 0}, "n_components must be"),
        (IMAGES, {"layers": (100, 10, 10)}, "at most 4096"),
        (IMAGES, {"scales": [2]}, "scales must be"),
        (IMAGES, {"presets": ["quick"]}, "preset must be"),
        (IMAGES, {"device": "abacus"}, "'abacus' cannot be used"),
        (IMAGES, {"start": "grey"}, "give tune_steps"),
        (IMAGES, {"start": "grey", "n_components": 3}, "start fixes"),
    ],
)
def test_mistakes_are_named(images, options, message):
    with pytest.raises(ValueError, match=message):
        mx.learn_prior(images, **options)


def test_without_pytorch_the_command_makes_an_exact_prior_and_says_so(cli, folder, monkeypatch):
    monkeypatch.setattr(learn, "installed", lambda module: False)
    output = folder.parent / "my prior"
    result = cli("learn-prior", folder, "-o", output, "-k", 3, "--patches", 3000)
    assert result.status == 0
    assert "mixtura[torch]" in result.err
    assert mx.load(output).gates == ("exact",)
    described = cli("info", output).out
    assert "4 images" in described
    assert "--components 3 --patches 3000" in described


def test_the_command_folds_a_deep_mixture(cli, folder):
    output = folder.parent / "deep"
    options = "--layers", "3,2", "--patches", 4000, "--gate-steps", 0
    assert cli("learn-prior", folder, "-o", output, *options).status == 0
    assert mx.load(output).mixture.n_components == 6


def test_the_command_refuses_a_bad_output_or_image_in_one_line(cli, folder):
    (folder / "9.png").write_bytes((folder / "0.png").read_bytes()[:200])
    for output, cause in [
        ("none/p", "No such file"),
        ("0.png", "is an input"),
        ("p", "9.png"),
    ]:
        result = cli("learn-prior", folder, "-o", folder / output, "--gate-steps", 0)
        assert result.status == 1
        assert cause in result.err
        assert result.err.count("\n") == 1
    assert not (folder / "p").exists()


class StoppedError(Exception):
    pass


def stop_at(*where):
    def progress(stage, done, total):
        if (stage, done) == where:
            raise StoppedError

    return progress


@pytest.mark.parametrize("where", [("training the noise-aware gate", 2), ("tuning fast", 17)])
def test_a_stopped_run_carries_on_to_the_same_prior(where, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint, "_SECONDS_APART", 0)
    run = partial(
        mx.learn_prior, IMAGES, gate_steps=3, tune_steps=19, presets="fast", batch_size=1, **SMALL
    )
    with pytest.raises(StoppedError):
        run(checkpoint=tmp_path / "kept", progress=stop_at(*where))
    assert mx.load(tmp_path / "kept").gates == ("exact",)
    seen = []
    resumed = run(checkpoint=tmp_path / "kept", progress=lambda *report: seen.append(report[:2]))
    assert next(step for step in seen if step[0] != "reading images") == (where[0], where[1] + 1)
    np.testing.assert_equal(vars(resumed.to_archive()), vars(run().to_archive()))


def test_only_the_same_run_resumes_from_a_checkpoint(tmp_path, saved):
    run = partial(mx.learn_prior, gate_steps=0, checkpoint=tmp_path / "kept", **SMALL)
    run(IMAGES)
    before = (tmp_path / "kept").read_bytes()
    with pytest.raises(ValueError, match="it has images="):
        run(IMAGES[1:])
    with pytest.raises(ValueError, match="it has n_components="):
        run(IMAGES, n_components=5)
    assert (tmp_path / "kept").read_bytes() == before
    with pytest.raises(ValueError, match="not a checkpoint of the kind PatchPrior"):
        run(IMAGES, checkpoint=shutil.copy(saved / "PatchPrior-v1.mixtura", tmp_path))
    with pytest.raises(FileNotFoundError):
        run(IMAGES, checkpoint=tmp_path / "none" / "kept")


def test_tuning_turns_the_axes_and_keeps_them_orthonormal(prior):
    tuned = mx.learn_prior(IMAGES, start=prior, tune_steps=40, presets="fast", batch_size=1)
    first = mx.learn_prior(IMAGES, start=prior, tune_steps=1, presets="fast", batch_size=1)
    axes, before = (np.float64(p.parts.tunings["fast"].weights["axes"]) for p in (tuned, first))
    assert np.abs(axes - before).max() > 1e-3
    assert np.abs(axes.mT @ axes - np.eye(64)).max() < 1e-3
    np.testing.assert_array_equal(tuned.parts.components.axes, prior.parts.components.axes)


def test_a_prior_of_the_first_format_is_tuned_further_in_its_own_design(saved):
    old = mx.load(saved / "PatchPrior-v1.mixtura")
    new = mx.learn_prior(IMAGES, start=old, tune_steps=2, presets=["fast", "best"], batch_size=1)
    assert new.parts.tunings["fast"].design == old.parts.tunings["fast"].design
    assert quality(new) == pytest.approx(quality(old), abs=0.5)
    assert new.parts.tunings["best"].design.signed


@pytest.mark.parametrize("seed", range(3))
def test_merging_keeps_the_moments_and_joins_the_components_that_are_alike(seed):
    rng = np.random.default_rng(seed)
    roots = rng.normal(size=(3, 6, 2))
    kinds, sizes = rng.permutation(np.arange(12) % 3), rng.uniform(0.9, 1.1, (12, 1, 1))
    covariances = (roots @ roots.mT + 0.01 * np.eye(6))[kinds] * sizes
    large = mx.Mixture(rng.dirichlet(np.full(12, 5)), rng.normal(0, 0.01, (12, 6)), covariances)
    small = merged(large, 3)
    np.testing.assert_allclose(np.sort(small.weights), np.sort(np.bincount(kinds, large.weights)))
    moments = covariances + large.means[:, :, None] * large.means[:, None]
    np.testing.assert_allclose(
        np.tensordot(small.weights, small.covariances, 1), np.tensordot(large.weights, moments, 1)
    )
    assert merged(large, 50).n_components == 12


def test_a_saved_prior_names_its_files_without_their_folders(cli, folder, monkeypatch):
    monkeypatch.chdir(folder)
    small = "-k", 2, "--patches", 500, "--gate-steps", 0
    files = "-o", folder / "a.mixtura", "--checkpoint", folder / "kept"
    assert cli("learn-prior", folder, *small, *files).status == 0
    above = f"../../{folder.parent.name}/{folder.name}"
    mx.learn_prior(above, n_components=2, n_patches=500, gate_steps=0).save("b.mixtura")
    for name in ("a.mixtura", "b.mixtura"):
        assert folder.parent.name.encode() not in (folder / name).read_bytes()
        assert f"images from {folder.name}" in cli("info", name).out
