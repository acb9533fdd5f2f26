"""Runs tuners and assessors that were written on NNI's base classes."""
