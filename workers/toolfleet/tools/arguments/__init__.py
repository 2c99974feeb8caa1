"""Reading a model's arguments, and validating them against a tool's schema."""
