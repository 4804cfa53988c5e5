"""The kernels, in the Python that Numba compiles. Only `compiler` imports this package.

Inside a kernel an array is a bare pointer: `a[i]` is an element, `a[i:]` is the rest, and nothing checks a
bound. No result may depend on how rows are grouped into tiles, tasks or steps.
"""
