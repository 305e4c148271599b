"""The levels that differentiate: the tape and its walk back, and forward mode."""
