"""What a call means: its options, the checks of its arguments, and the shapes of its results."""
