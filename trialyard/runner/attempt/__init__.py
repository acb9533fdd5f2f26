"""One attempt at a trial: its folders, its process and its output."""
