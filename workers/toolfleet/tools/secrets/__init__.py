"""Which arguments are secret, and keeping their values out of other text."""
