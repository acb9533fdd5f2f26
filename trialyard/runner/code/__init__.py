"""Keeps trials on the code that their run began with, isolates them, and lists what they write beside it."""
