"""Loop IR as CUDA C, the host code that launches it, and its compilation by NVRTC."""
