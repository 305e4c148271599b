"""One adapter for each AD system. Each imports its own library, so none is imported from here."""
