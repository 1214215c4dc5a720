"""Locations, and the layout of the state kept under the output."""
