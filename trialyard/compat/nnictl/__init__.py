"""NNI's command line. Each command takes the parsed flags and yields its lines of output; cli/nnictl.py prints them."""
