"""Running a tool in subprocesses: worker -> keeper -> host -> whatever the handler starts."""
