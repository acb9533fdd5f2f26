"""What `call.py` needs to call the function of `trialyard.tune` on a worker."""
