"""`trialyard init SCRIPT`: runs a script once, and writes the experiment that tunes it."""
