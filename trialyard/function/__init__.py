"""`trialyard.tune`: a Python function as an experiment's trial."""
