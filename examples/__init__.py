"""Example apps. Serve one from the repository's root: `toolfleet dev examples.shop:tools`."""
