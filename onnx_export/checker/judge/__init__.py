"""What the evidence shows about a model's annotations and outputs."""
