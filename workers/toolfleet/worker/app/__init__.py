"""The user's app as it changes: its toolbox, its policy, and the listing of its tools."""
