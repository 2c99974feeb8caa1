"""What happens to one call. Start with serve.py."""
