"""A Kubernetes operator for batch LLM jobs on vLLM."""

__version__ = "0.1.0"
