"""Stage 3: merges result segments into the output files."""
