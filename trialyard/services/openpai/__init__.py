"""Trials as jobs on an OpenPAI cluster."""
