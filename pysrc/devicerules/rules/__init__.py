"""Every operation: the rules generated from Julia, and the words that their formulas use."""
