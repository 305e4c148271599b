"""Values, the operations on them, and the arrays that a transformed function sees."""
