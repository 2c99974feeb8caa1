"""From partitions to open calls: buffers, offsets, admission and overflow."""
