"""Runs the model in several forms, and records what each value was."""
