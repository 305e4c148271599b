"""Writes a function for another runtime."""
