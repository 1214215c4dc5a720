"""Reads the engine's log: what the engine is doing, and why it died."""

from batchinference.worker.diagnosis.log import EngineLog

__all__ = ["EngineLog"]
