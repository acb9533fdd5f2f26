"""Records the code, files and variables that a run began with, and says what has changed since."""
