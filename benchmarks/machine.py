"""The processor and the libraries that the figures come from."""

import platform

import joblib
import numpy  # noqa: F401  (It loads the BLAS that threadpoolctl reports.)
from llvmlite.binding import get_host_cpu_name
from threadpoolctl import threadpool_info

from benchmarks.common import ABSENT, print_table, unrestricted_blas, version

PACKAGES = {
    "Libraries": "numpy numba scipy",
    "Peers on tables": "scikit-learn scikit-learn-intelex stepmix",
    "Peers on pictures": "onnxruntime opencv-python-headless scikit-image bm3d",
}


def processor():
    """LLVM's name for it, such as znver5 for AMD's Zen 5, and its usable cores."""
    return f"{get_host_cpu_name()}, {joblib.cpu_count()} cores"


def rows():
    yield "Processor", processor()
    yield "System", f"{platform.system()}, Python {platform.python_version()}"
    yield "BLAS kernels", ", ".join(str(pool.get("architecture")) for pool in threadpool_info())
    for group, names in PACKAGES.items():
        yield group, ", ".join(f"{name} {version(name) or ABSENT}" for name in names.split())


if __name__ == "__main__":
    unrestricted_blas()
    print_table(["Part", "What was used"], rows())
