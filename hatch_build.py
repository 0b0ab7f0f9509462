"""The build hook that compiles the commonest kernels, so that a first call does not wait for them.

The result suits only the builder's processor, so ``make dist`` turns the hook off.

Run as a script, it does one of the `JOBS`.
"""

import io
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


def restore() -> None:
    import numpy as np
    from PIL import Image

    import mixtura as mx

    rng = np.random.default_rng(0)
    colour = np.uint8(np.indices((64, 64, 3)).sum(0) + rng.uniform(0, 60, (64, 64, 3)))
    for image in (colour, colour[..., 0]):
        mx.denoise(image)
        mx.deblur(image, np.ones((3, 3)))
        mx.inpaint(image, rng.random((64, 64)) < 0.3)
        Image.fromarray(image).save(file := io.BytesIO(), "JPEG")
        mx.dejpeg(file.getvalue())
    for kind in ("volume", "video"):
        mx.denoise(colour, stack=kind, channel_axis=None)


def fit() -> None:
    import numpy as np

    import mixtura as mx

    rng = np.random.default_rng(0)
    rows = rng.normal(size=(20_000, 3)) + 4 * rng.integers(3, size=(20_000, 1))
    gappy = np.where(rng.random(rows.shape) < 0.1, np.nan, rows)
    for X in (rows, rows[:200], np.float32(rows), gappy):
        mx.GaussianMixture(3, random_state=0).fit(X).predict(X)
    # Those clusters are too clear to be searched. The selection below searches in float64.
    mx.GaussianMixture(8, random_state=0).fit(np.float32(rows[:2000]))
    # The command tries every family when it is given no k, and some have kernels of their own.
    mx.select_mixture(rows[:200], range(1, 6), "all", random_state=0)
    answers = np.c_[rows, rng.random(rows.shape) < 0.3]
    mx.LatentClassMixture(3, random_state=0).fit(answers)
    # A fit runs this kernel only if a component collapses.
    mx.Mixture([1.0], rows[:1], np.eye(3)[None]).family.log_density(rows)


JOBS = {"restore": restore, "fit": fit}


class CompileKernels(BuildHookInterface):
    """Run the jobs side by side, and put what Numba cached into the wheel."""

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self.cache = tempfile.TemporaryDirectory()
        if os.environ.get("MIXTURA_NO_COMPILE"):
            return
        settings = dict(os.environ)
        if version != "editable":  # An editable install keeps them where any run would.
            settings["NUMBA_CACHE_DIR"] = self.cache.name
            # The wheel will hold machine code, and its name must not say that it suits any machine.
            build_data.update(pure_python=False, infer_tag=True)
        jobs = [subprocess.Popen([sys.executable, "-B", __file__, n], env=settings) for n in JOBS]
        if {job.wait() for job in jobs} != {0}:
            self.app.display_warning("Some kernels were left to compile at their first use.")
        for path in Path(self.cache.name).rglob("*.nb[ic]"):
            build_data["force_include"][str(path)] = f"mixtura/_kernels/compiled/{path.name}"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self.cache.cleanup()


if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).with_name("src")))
    JOBS[sys.argv[1]]()
