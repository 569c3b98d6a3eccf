"""How the core runs: compiled kernels, vector lanes, threads, progress and memory limits."""
