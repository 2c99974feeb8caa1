"""A shop's support agent. README.md in this folder says what each file shows."""
