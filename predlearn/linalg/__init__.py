"""Linear algebra on tall matrices, written once for CPU and CUDA."""
