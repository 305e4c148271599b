"""The kernel IR, the passes over it, and one renderer and runtime for each target."""
