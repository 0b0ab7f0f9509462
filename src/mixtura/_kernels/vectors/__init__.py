"""The explicit vectors that kernels are written in."""
