"""Runs the fits of a SearchCV so that the workers stay busy, and the same seed still gives the same candidates."""

import itertools
import math
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack
from typing import Any

from joblib import effective_n_jobs
from joblib.parallel import LokyBackend, ThreadingBackend, get_active_backend
from sklearn.utils.parallel import Parallel

Fit = dict[str, Any]  # what scikit-learn gives for one candidate on one split

# In a batch. More would even out slow fits better, but each candidate would be chosen knowing less.
FITS_PER_WORKER = 1.5


def run_fits(
    ask: Callable[[int], range],
    tasks: Callable[[int], Iterable[Any]],
    n_splits: int,
    n_jobs: int | None,
    pre_dispatch: int | str,
) -> Generator[tuple[int, list[Fit]], None, None]:
    """Yields each candidate's number and its fits, in order, until `ask` gives no more numbers.

    Candidates go out in batches that can occupy every worker. While one batch ends, the next is queued already. Results
    are read in the order of asking and not of ending, so what a new candidate rests on does not depend on timing.
    """
    workers = effective_n_jobs(n_jobs)
    size = math.ceil(FITS_PER_WORKER * workers / n_splits) if workers > 1 else 1
    # Only these backends are known to serve two calls at once from the same workers.
    overlaps = workers > 1 and isinstance(get_active_backend()[0], LokyBackend | ThreadingBackend)
    queued: deque[tuple[range, Iterator[Fit]]] = deque()

    def oldest() -> Iterator[tuple[int, list[Fit]]]:
        numbers, results = queued.popleft()
        fits = list(results)
        for index, number in enumerate(numbers):
            yield number, fits[index * n_splits : (index + 1) * n_splits]

    with ExitStack() as stack:
        options = {"n_jobs": n_jobs, "pre_dispatch": pre_dispatch, "return_as": "generator" if overlaps else "list"}
        pools = [stack.enter_context(Parallel(**options)) for _ in range(2 if overlaps else 1)]
        for pool in itertools.cycle(pools):
            if len(queued) == len(pools):
                yield from oldest()
            if not (numbers := ask(size)):
                break
            queued.append((numbers, pool([task for number in numbers for task in tasks(number)])))
        while queued:
            yield from oldest()
