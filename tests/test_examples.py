"""Each job of the gallery runs, finds what it was given, and draws the picture on its page."""

import runpy
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest
from photographs import psnr
from sklearn.metrics import adjusted_rand_score

ROOT = Path(__file__).parent.parent


def gain(before, after, truth):
    return psnr(after, truth.astype(float)) - psnr(before, truth.astype(float))


# Each takes the script's variables by name.
CHECKS = {
    "cells": lambda population, gates, **_: adjusted_rand_score(population, gates) > 0.95,
    "customers": lambda kind, segments, **_: adjusted_rand_score(kind, segments) > 0.95,
    "embeddings": lambda digits, clusters, **_: adjusted_rand_score(digits.target, clusters) > 0.55,
    "large_table": lambda model, **_: model.weights_.min() == pytest.approx(0.002, rel=0.3),
    "microscope": lambda recorded, sharp, sample, **_: gain(recorded, sharp, sample) > 2,
    "phone": lambda noisy, restored, clean, **_: gain(noisy, restored, clean) > 4,
    "shaken": lambda shaken, sharp, **_: (
        np.diff(sharp, axis=1).std() > 2 * np.diff(shaken, axis=1).std()
    ),
    "stars": lambda measured, best_guess, true, **_: gain(measured, best_guess, true) > 1.5,
}


@pytest.mark.parametrize("name", sorted(page.stem for page in ROOT.glob("docs/gallery/*.md")))
def test_a_job_of_the_gallery(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    variables = runpy.run_path(str(ROOT / "examples" / f"{name}.py"))
    plt.close("all")
    assert CHECKS[name](**variables)
    [shown] = ROOT.glob(f"docs/images/gallery/{name}.*")
    assert Path(shown.name).stat().st_size
