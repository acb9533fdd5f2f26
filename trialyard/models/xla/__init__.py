"""ResNet and DLRM in JAX, which compiles them with XLA for TPUs."""
