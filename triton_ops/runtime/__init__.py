"""Runs plans: picks block sizes, compiles, and launches on the right device and stream."""
