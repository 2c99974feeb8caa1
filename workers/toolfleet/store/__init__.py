"""Large results and files, which travel by reference."""
