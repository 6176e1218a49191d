"""The loop, and all that keeps its guarantees."""
