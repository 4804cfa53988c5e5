"""The CPU kernels: `source/` is compiled once for a kind of CPU, and a `Team` of threads runs the result."""
