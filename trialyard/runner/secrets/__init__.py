"""Keeps secrets out of logs and reports."""
