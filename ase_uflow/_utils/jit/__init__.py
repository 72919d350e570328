"""Generates vectorised CPU kernels with llvmlite, the code generator of numba, which does not support our numpy."""
