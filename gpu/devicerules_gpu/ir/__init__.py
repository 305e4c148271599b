"""Describes a program: its buffers, and its loops over scalar expressions."""
