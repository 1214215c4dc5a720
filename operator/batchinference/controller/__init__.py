"""Turns BatchInference resources into Jobs, and what happens to those into status."""
