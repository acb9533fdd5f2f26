"""Reads a CSV file that has a row for each trial."""
