"""Compile the GPU kernels as an E-step would launch them, and list what each needs. No GPU is used.

It fails if a kernel needs more shared memory than the GPU has, spills registers in
float32, or gives Hopper's warp-group products an operand in registers.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from types import SimpleNamespace

os.environ.pop("TRITON_INTERPRET", None)

import numpy as np
import torch
import triton
from triton.backends.compiler import GPUTarget

from benchmarks.common import print_table
from mixtura.core.gaussians import Gaussians
from mixtura.core.gpu import narrow, screen, wide
from mixtura.core.gpu.layout import Layout

# In bytes. Consumer GPUs have 99 KiB.
MOST_SHARED = {
    80: 163 << 10,
    86: 99 << 10,
    89: 99 << 10,
    90: 227 << 10,
    100: 227 << 10,
    120: 99 << 10,
}
SHAPES = ["2,150", "8,32", "25,50", "32,64", "64,64", "128,1024"]


def compile_only(capability):
    """Make every launch compile for this GPU and do no more. Return the kernels, as they come."""
    target = GPUTarget("cuda", capability, 32)
    driver = SimpleNamespace(
        get_current_device=lambda: capability,
        get_current_stream=lambda device: 0,
        get_current_target=lambda: target,
    )
    triton.runtime.driver.set_active(driver)
    screen.capability = lambda device: divmod(capability, 10)
    kernels = {}

    def launcher(function, grid):
        def launch(*arguments, **options):
            kernel = function.run(*arguments, grid=grid, warmup=True, **options)
            kernels[kernel.hash] = kernel

        return launch

    triton.JITFunction.__getitem__ = launcher
    return kernels


def launch_all(d, count, kind, dtype):
    covariances = np.ones((count, d)) if kind == "diag" else np.tile(np.eye(d), (count, 1, 1))
    gaussians = Gaussians.checked(np.zeros((count, d)), covariances, kind)
    layout = Layout(gaussians, np.zeros(count), dtype, torch.device("cpu"))
    X, weights = torch.zeros((100, d), dtype=dtype), torch.ones(100, dtype=dtype)
    step = narrow.NarrowStep(layout) if d <= narrow.MOST_COLUMNS else wide.WideStep(layout)
    step.sums(X, weights)
    wide.WideStep(layout).scores(X)


def needs(kernel):
    """Its registers a thread, the bytes that it spills, and its shared memory."""
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(kernel.asm["cubin"])
        file.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", file.name]
        usage = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    registers, spilled = map(int, re.search(r"REG:(\d+) STACK:(\d+)", usage).groups())
    return registers, spilled, kernel.metadata.shared


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpus", nargs="+", type=int, choices=MOST_SHARED, default=[90, 80])
    parser.add_argument("--shapes", nargs="+", default=SHAPES, help="each as d,K")
    parser.add_argument("--dtypes", nargs="+", default=["float32", "float64"])
    parser.add_argument("--covariance", choices=["full", "diag"], default="full")
    options = parser.parse_args()
    faults = []

    def rows(capability, shape, dtype):
        kernels = compile_only(capability)
        launch_all(*map(int, shape.split(",")), options.covariance, getattr(torch, dtype))
        for kernel in kernels.values():
            registers, spilled, shared = needs(kernel)
            ptx = kernel.asm["ptx"]
            products = sorted(set(re.findall(r"\b(\w*mma)\.\S*?\.(f16|tf32|f64)\b", ptx)))
            in_registers = re.search(r"wgmma\.mma_async[^;]*\}, *\{", ptx)
            if shared > MOST_SHARED[capability] or in_registers or (spilled and dtype == "float32"):
                faults.append(f"{kernel.name} (sm_{capability}, {shape}, {dtype})")
            named = ", ".join(map(" ".join, products))
            yield [f"sm_{capability}", shape, dtype, kernel.name, registers, spilled, shared, named]

    print_table(
        ["GPU", "d, K", "Type", "Kernel", "Registers", "Spilled", "Shared", "Products"],
        (
            row
            for capability in options.gpus
            for shape in options.shapes
            for dtype in options.dtypes
            for row in rows(capability, shape, dtype)
        ),
    )
    sys.exit("; ".join(faults) or None)


if __name__ == "__main__":
    main()
