"""Quality, cost and agreement with the exact posterior, by components and the gate's width."""

import argparse
from functools import partial

import numpy as np
import torch

import mixtura as mx
from benchmarks.common import data_folder, median_times, print_table, unrestricted_blas
from benchmarks.denoising.data import clean_images, mean_psnr, noisy
from mixtura._progress import silent
from mixtura.imaging.priors.parts import Parts
from mixtura.imaging.priors.patches import Grid, Patches
from mixtura.training.distil import train_iterated_gate, train_noise_aware_gate
from mixtura.training.optimise import Effort, open_device, seeded
from mixtura.training.patch_mixture import fit_flat
from mixtura.training.teacher import Teacher
from mixtura.training.tiles import TileBank

SIGMA = 25 / 255
SIZE = 64


def multiplications(prior):
    """What it takes to choose one patch's component, leaving out padding."""
    if prior.gate == "exact":
        return len(prior.parts.components.weights) * SIZE**2
    layers = sum(w.size for w in prior.parts.networks[prior.gate].values() if w.ndim == 2)
    return 3 * layers + 2 * 2 * SIZE**2 if prior.gate == "iterated" else layers


def agreement(prior, teacher, images):
    """How often the gate picks the most probable component, and its pick's relative posterior."""
    same, relative = [], []
    for number, image in images.items():
        planes = noisy(number, image, SIGMA)[None].astype("f")
        patches = Patches.cut(planes, Grid.over(planes, SIGMA, 8, (0, 0)))
        chosen = prior._patch_gate(prior.gate)(patches).components[:, 0]
        inputs = (
            torch.tensor(a, device=teacher.device)
            for a in (patches.values * SIGMA, patches.sigmas[:1])
        )
        posterior = teacher.posterior(*inputs).cpu().numpy()
        same.append(chosen == posterior.argmax(1))
        relative.append(posterior[np.arange(len(chosen)), chosen] / posterior.max(1))
    return np.concatenate(same).mean(), np.concatenate(relative).mean()


def gated_priors(exact, teacher, widths, effort):
    """(width, prior) for the exact gate, the paper's, and noise-aware ones."""
    with seeded(0, teacher.device):
        networks = [(100, {"iterated": train_iterated_gate(teacher, effort)})]
        for width in widths:
            weights = train_noise_aware_gate(teacher, effort, 2 * width, width)
            networks.append((width, {"noise-aware": weights}))
    yield "", exact
    for width, network in networks:
        yield width, mx.PatchPrior.from_parts(Parts(exact.parts.components, network))


def rows(options):
    rng, images = np.random.default_rng(0), clean_images("bsd68", options.every)
    bank = TileBank.collect(data_folder() / "bsds500" / "train", 1, rng)
    first, effort = noisy(0, images[0], SIGMA), Effort(options.steps, 4, silent)
    for count in options.components:
        exact = mx.PatchPrior(fit_flat(bank, count, options.patches, rng, silent))
        teacher = Teacher(bank.tiles, exact.parts.components, open_device(options.device))
        for width, prior in gated_priors(exact, teacher, options.widths, effort):
            run = partial(mx.denoise, prior=prior)
            seconds = median_times({"": partial(run, first, SIGMA)})[""]
            same, relative = agreement(prior, teacher, images)
            quality = f"{mean_psnr(run, images, SIGMA):.2f}"
            cost = f"{multiplications(prior):,}", f"{1e3 * seconds:.0f}"
            yield count, prior.gate, width, quality, *cost, f"{same:.0%}", f"{relative:.2f}"


if __name__ == "__main__":
    unrestricted_blas()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--components", type=int, nargs="+", default=[16, 64, 256])
    parser.add_argument("--widths", type=int, nargs="+", default=[16, 64, 128])
    parser.add_argument("--patches", type=int, default=1_000_000)
    parser.add_argument("--steps", type=int, default=400)
    parser.add_argument("--every", type=int, default=7, help="score every n-th image of BSD68")
    parser.add_argument("--device", default="cpu")
    header = ["Components", "Gate", "Width", "dB", "Multiplications", "ms", "Same choice"]
    print_table([*header, "Relative posterior"], rows(parser.parse_args()))
