"""Real Kubernetes as plain processes, for a machine with root but no Docker engine and no registry."""
