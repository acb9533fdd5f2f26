"""The process in which a class written for NNI runs. Its Python need not have Trialyard, and may be 3.8."""
