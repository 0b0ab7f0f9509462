"""Triton kernels. They work in the type of their rows, float32 or float64, and check no shapes.

Sizes that change from call to call are not specialised on, or each would compile anew.
"""
