"""Brings every form of input, from every location, to one stream of rows."""

from batchinference.prepare.reading.source import Source

__all__ = ["Source"]
