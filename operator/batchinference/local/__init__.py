"""Runs a job's stages as processes on this machine, under the same state machine as the controller's."""
