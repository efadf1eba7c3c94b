"""Running on NVIDIA GPUs. It needs only the driver."""
