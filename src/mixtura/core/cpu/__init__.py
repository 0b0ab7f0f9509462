"""The E-step on a processor: Gaussians and rows laid out for the Numba kernels."""
