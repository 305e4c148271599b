"""From a graph to a plan: choose what to store, make loops, and pick a way to run them."""
