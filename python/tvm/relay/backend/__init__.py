"""Fused graphs in, executables out."""
