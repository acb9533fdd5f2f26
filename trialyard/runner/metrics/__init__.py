"""Reads what a trial measures, from its output, its files and its machine."""
