"""Loops and branches. They are plain Python wherever that can be, and otherwise are traced once."""
