"""What a user wants to know once a trial has won: what tuning gained, where the model is, and how to run it again."""
