"""What a search does under a time budget."""
