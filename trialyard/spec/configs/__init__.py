"""Copies of a script's own config file, for `{{config:FILE}}`. Only the text of the parameters' values is changed."""
