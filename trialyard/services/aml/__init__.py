"""Trials on Azure ML: a lease is a command job, and its mailbox is in the blobs of a datastore."""
