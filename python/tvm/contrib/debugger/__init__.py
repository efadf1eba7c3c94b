"""Executors that report what each kernel costs."""
