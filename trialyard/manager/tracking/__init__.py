"""Mirrors an experiment to MLflow, from a process that only reads the store."""
