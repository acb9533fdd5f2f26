"""What a search learns from earlier experiments."""
