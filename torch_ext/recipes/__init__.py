"""Functions that are built from the operations alone, so they need no kernel of their own."""
