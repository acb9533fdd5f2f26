"""export: writes all trials to a file or to stdout."""

import itertools
import sys

from trialyard.cli import options
from trialyard.errors import InputError
from trialyard.store import home


def export(given: options.Export) -> None:
    kind = given.format or ("csv" if str(given.output).lower().endswith(".csv") else "json")
    if kind == "csv":
        from trialyard.analysis.csv_export import as_csv as pieces_of
    else:
        from trialyard.analysis.json_export import as_json as pieces_of
    pieces = pieces_of(home.find(given.id))
    # The first piece opens the store. If that fails, the output file has to stay as it is.
    pieces = itertools.chain([next(pieces)], pieces)
    if given.output is None:
        sys.stdout.writelines(pieces)
        return
    try:
        with open(given.output, "w", encoding="utf-8", errors="backslashreplace", newline="") as file:
            file.writelines(pieces)
    except OSError as error:
        raise InputError(f"Cannot write {given.output}: {error.strerror}. Choose another -o.") from None
