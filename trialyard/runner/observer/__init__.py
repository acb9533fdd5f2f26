"""Runs a user's script for `trialyard init`, and notes its options and what it imports, reads and writes."""

# With this variable set, a script is ended before it starts its work if an option sends its output to another folder.
STOP_FOR_OUTPUTS = "TRIALYARD_STOP_FOR_OUTPUTS"
