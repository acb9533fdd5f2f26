"""The models in PyTorch, for CPU and CUDA."""
