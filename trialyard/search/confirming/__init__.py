"""`confirm`: the leading settings race on fresh seeds, to tell a real winner from a lucky one."""
