"""Runs a user's script for `trialyard init`, and notes its options and what it imports, reads and writes."""
