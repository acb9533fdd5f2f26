"""How far the best setting can be trusted: how much of it is luck, and whether a range has held it back."""
