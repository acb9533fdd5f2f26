"""Trials in actors of an existing Ray cluster."""
