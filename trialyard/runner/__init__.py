"""The program on every worker. Standard library only, Python 3.8+; the manager ships it.

A runner reads commands from one file of its mailbox and appends numbered events to another, so it neither
knows nor cares whether a manager is there. protocol.py defines the commands and events.
"""
