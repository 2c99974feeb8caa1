"""What registering a tool builds: its schema, its options and its place in a toolbox."""
