"""What an experiment is: its file, its search space, and the plain records of its trials."""
