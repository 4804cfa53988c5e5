"""The process and its machine: cores, memory, the GPU, extras and logging."""
