"""Estimates the GPU memory that a model needs, from its config and the sizes of its weights."""
