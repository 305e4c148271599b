"""What rewritten code really calls: a rewritten function, a stand-in of ours, or the library itself."""
