"""Stage 1: reads and checks the input, and stores it as a plan of chunks."""
