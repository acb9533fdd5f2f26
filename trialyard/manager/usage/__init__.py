"""What a run has used, and how long it has to go."""
