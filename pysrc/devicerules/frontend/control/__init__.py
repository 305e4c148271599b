"""Python's own loops and branches, as rewritten code runs them: in Python, or traced once."""
