"""Running a user's function so that the answer comes on time, whatever it does."""
