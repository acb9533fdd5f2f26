"""`preload`: forks each trial from a server that has imported its modules already."""
