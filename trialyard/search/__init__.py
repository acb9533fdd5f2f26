"""Tuners and stoppers. The manager talks to `source`; `base` is the contract for a new one."""
