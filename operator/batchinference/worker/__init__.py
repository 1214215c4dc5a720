"""Stage 2: supervises one engine and feeds it chunks. Runs on the engine image's Python."""
