"""What the stored trials tell."""
