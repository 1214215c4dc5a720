"""Reaches a job's output. The same errand runs as a process on this machine, or in a short-lived pod."""
