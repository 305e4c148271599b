"""From a function's code to its syntax tree, to a rewritten tree, to new code."""
