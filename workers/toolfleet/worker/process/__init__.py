"""A worker as a process: its loop, its signals and its supervisor."""
