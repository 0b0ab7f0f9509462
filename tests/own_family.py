"""The manual's Poisson family, defined once for every test."""

import runpy
from pathlib import Path

EXAMPLE = Path(__file__).parents[1] / "examples" / "poisson.py"
Poisson = runpy.run_path(EXAMPLE, run_name="poisson")["Poisson"]
