"""The numerical models behind the tuners. Only what needs numpy imports from here."""
