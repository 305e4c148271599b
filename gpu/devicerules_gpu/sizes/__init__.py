"""Lengths that are known only when an exported function runs."""
