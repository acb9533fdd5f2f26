"""The default tuner."""

from trialyard.search.tuners.tpe import TPE


class Auto(TPE):
    default_mode = None
