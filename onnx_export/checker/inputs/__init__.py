"""What to run: a model's dynamic sizes, and inputs that it accepts."""
