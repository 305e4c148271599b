"""Renders a program as portable C, which needs neither Python nor a library."""
