"""What a trial finds on its PYTHONPATH as `trialyard` and `nni`. Nothing imports these from here."""
