"""Gives a worker the packages and the data that its trials need, before the first of them starts."""
