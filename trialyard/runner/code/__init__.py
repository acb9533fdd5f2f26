"""Keeps trials on the code that their run began with, and lists what they write beside it."""
