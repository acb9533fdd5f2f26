"""The routes of the JSON API. Their docstrings and types are its OpenAPI description."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.security import HTTPBearer

from trialyard.analysis import downloads, logs, tensorboard
from trialyard.errors import InputError
from trialyard.manager.control import client
from trialyard.runner import layout
from trialyard.web.api import actions, schemas
from trialyard.web.api.experiments import ExperimentIndex, NotFound, Snapshot
from trialyard.web.api.responses import download, encoded, tagged, whole
from trialyard.web.api.views import comparing, experiments, plots, selection, suites, trials

ONE = "/experiments/{experiment}"
MAX_NUMBER = 2**53

router = APIRouter(
    prefix="/api",
    dependencies=[Depends(HTTPBearer(auto_error=False))],  # only for the description: the guard checks it
    responses={"4XX": {"model": schemas.Problem, "description": "Refused"}},
)


async def _index(request: Request) -> ExperimentIndex:
    index: ExperimentIndex = request.app.state.index
    return index


Index = Annotated[ExperimentIndex, Depends(_index)]


def _folder(index: Index, experiment: str) -> Path:
    return index.folder(experiment)


Folder = Annotated[Path, Depends(_folder)]
Offset = Annotated[int, Query(ge=0, le=MAX_NUMBER)]
Number = Annotated[int | None, Query(ge=0, le=MAX_NUMBER)]
Nights = Annotated[int, Query(ge=1, le=120, description="How many of the latest.")]
Baseline = Annotated[str | None, Query(description="last:N, or an experiment. Default: each night's own, or last:5.")]


def _view(request: Request, make: Callable[[Snapshot], object]) -> Response:
    """Works a reply out once for each version of its experiment."""
    state = request.app.state
    snapshot = state.index.snapshot(request.path_params["experiment"])
    key = request.scope["path"], request.scope["query_string"]
    return tagged(request, state.replies.get(key, (snapshot.folder, snapshot.version), lambda: encoded(make(snapshot))))


def _done(index: ExperimentIndex, message: str) -> schemas.Message:
    index.changed()
    return {"message": message}


def _board(request: Request, board: tensorboard.TensorBoard) -> schemas.TensorBoard:
    url = request.url.replace(path=f"{request.scope['root_path']}/{board.path}/", query="")
    return {"id": board.id, "url": str(url), "trials": [trial.sequence for trial in board.trials]}


@router.get("/versions", response_model=schemas.Versions)
def versions(request: Request, index: Index) -> Response:
    """What to poll: it opens no store."""
    return tagged(request, experiments.versions(index))


@router.get("/experiments", response_model=schemas.Experiments)
def list_experiments(
    request: Request, index: Index, q: str = "", offset: Offset = 0, limit: Annotated[int, Query(ge=1, le=1000)] = 500
) -> Response:
    return tagged(request, experiments.experiments(index, q, offset, limit))


@router.get(ONE, response_model=schemas.Overview)
def overview(request: Request, experiment: str) -> Response:
    return _view(request, lambda snapshot: experiments.overview(snapshot, request.app.state.nni))


@router.get(ONE + "/progress", response_model=schemas.Progress)
def progress(request: Request, experiment: str) -> Response:
    """The best so far, over time."""
    return _view(request, plots.progress)


@router.get(ONE + "/trials", response_model=schemas.Trials)
def list_trials(
    request: Request,
    experiment: str,
    sort: Annotated[str, Query(description=f"{', '.join(selection.FIELDS)}, params.NAME or metrics.NAME")] = "sequence",
    desc: bool = False,
    state: Annotated[str, Query(description="States, with commas.")] = "",
    q: Annotated[str, Query(max_length=300, description="Words, and conditions such as lr<0.01. All must hold.")] = "",
    offset: Offset = 0,
    limit: Annotated[int, Query(ge=1, le=200)] = 50,
) -> Response:
    states = state.replace(",", " ").split()
    return _view(request, lambda snapshot: trials.trials(snapshot, sort or "sequence", desc, states, q, offset, limit))


@router.get(ONE + "/trials/{trial}", response_model=schemas.TrialDetail)
def one_trial(request: Request, experiment: str, trial: str) -> Response:
    """By its number or its id."""
    return _view(request, lambda snapshot: trials.trial(snapshot, trial))


@router.get(ONE + "/trials/{trial}/log", response_model=schemas.Log)
def log(
    request: Request,
    folder: Folder,
    trial: str,
    attempt: Number = None,
    node: Offset = 0,
    offset: Number = None,
    limit: Annotated[int, Query(ge=1, le=4 * logs.PIECE)] = logs.PIECE,
) -> Response:
    """Without an offset, the tail. Without an attempt, the latest."""
    return tagged(request, trials.log(folder, trial, attempt, node, offset, limit))


@router.get(ONE + "/trials/{trial}/log.txt", response_class=Response)
def whole_log(folder: Folder, trial: str, attempt: Number = None, node: Offset = 0) -> Response:
    one, number, _ = trials.attempt_of(folder, trial, attempt)
    if (file := logs.open_inside(folder, layout.log(one.id, number, node))) is None:
        raise NotFound(f"Trial {one.sequence} has no such log here.")
    return download(whole(file), f"trial-{one.sequence}.log", "text/plain")


@router.get(ONE + "/curves", response_model=schemas.Curves)
def curves(
    request: Request,
    experiment: str,
    metric: str | None = None,
    chosen: Annotated[str, Query(alias="trials", description="Up to 200 numbers, with commas.")] = "",
    limit: Annotated[int, Query(ge=1, le=200)] = 40,
) -> Response:
    words = chosen.replace(",", " ").split()
    if len(words) > 200 or not all(word.isdecimal() and len(word) < 16 for word in words):
        raise InputError("trials: expected up to 200 numbers, as in 0,4,7.")
    return _view(request, lambda snapshot: plots.curves(snapshot, metric, list(map(int, words)), limit))


@router.get(ONE + "/points", response_model=schemas.Points)
def points(request: Request, experiment: str) -> Response:
    """For parallel coordinates, and for the score against each parameter."""
    return _view(request, plots.points)


@router.get(ONE + "/importance", response_model=schemas.Importance)
def importance(request: Request, index: Index, experiment: str) -> Response:
    return _view(request, lambda snapshot: plots.importance(index, snapshot))


@router.get(ONE + "/pareto", response_model=schemas.Pareto)
def pareto(request: Request, experiment: str) -> Response:
    return _view(request, plots.pareto)


@router.get(ONE + "/timeline", response_model=schemas.Timeline)
def timeline(request: Request, experiment: str, last: Number = None) -> Response:
    """Of a thousand trials, up to the number `last`."""
    return _view(request, lambda snapshot: plots.timeline(snapshot, last))


@router.get(ONE + "/export", response_class=Response)
def export(index: Index, experiment: str, format: Literal["json", "csv"] = "json") -> Response:
    """What `trialyard export` writes."""
    folder = index.snapshot(experiment).folder  # a store that cannot be read is refused before the download starts
    pieces, kind = (downloads.as_csv, "text/csv") if format == "csv" else (downloads.as_json, "application/json")
    return download((text.encode(errors="backslashreplace") for text in pieces(folder)), f"{experiment}.{format}", kind)


@router.get("/compare", response_model=schemas.Comparison)
def compare(request: Request, index: Index, ids: Annotated[list[str], Query(alias="id")]) -> Response:
    return tagged(request, comparing.compare(index, ids))


@router.get("/suites", response_model=schemas.Suites)
def list_suites(request: Request, index: Index) -> Response:
    return tagged(request, suites.suites(index))


@router.get("/suites/matrix", response_model=schemas.Matrix)
def matrix(request: Request, index: Index, name: str, nights: Nights = 14, baseline: Baseline = None) -> Response:
    return tagged(request, suites.matrix(index, name, nights, baseline or None))


@router.get("/suites/trend", response_model=schemas.Trend)
def trend(
    request: Request, index: Index, name: str, run: str, nights: Nights = 14, baseline: Baseline = None
) -> Response:
    return tagged(request, suites.trend(index, name, run, nights, baseline or None))


@router.post(ONE + "/stop")
def stop(index: Index, folder: Folder) -> schemas.Message:
    """Answers when nothing of the experiment runs any more."""
    return _done(index, actions.stop(folder))


@router.post(ONE + "/resume")
def resume(index: Index, folder: Folder) -> schemas.Message:
    """Starts a manager in the background, with the server's environment."""
    return _done(index, actions.resume(folder))


@router.post(ONE + "/cancel")
def cancel(index: Index, folder: Folder, given: actions.SomeTrials) -> schemas.Message:
    return _done(index, client.cancel(folder, given.names))


@router.post(ONE + "/retry")
def retry(index: Index, folder: Folder, given: actions.AnyTrials) -> schemas.Message:
    """With no trials named, all that failed. An experiment that does not run is resumed."""
    return _done(index, actions.retry(folder, given))


@router.post(ONE + "/exclude")
def exclude(index: Index, folder: Folder, given: actions.Exclusion) -> schemas.Message:
    return _done(index, client.exclude(folder, given.names, given.excluded))


@router.post(ONE + "/add")
def add(index: Index, folder: Folder, given: actions.Addition) -> schemas.Message:
    return _done(index, actions.add(folder, given))


@router.post(ONE + "/change")
def change(index: Index, folder: Folder, given: actions.Changes) -> schemas.Message:
    return _done(index, actions.change(folder, given))


@router.get(ONE + "/tensorboards")
def list_tensorboards(request: Request, folder: Folder) -> schemas.TensorBoards:
    return {"boards": [_board(request, one) for one in tensorboard.running(folder)]}


@router.post(ONE + "/tensorboards")
def start_tensorboard(request: Request, folder: Folder, given: actions.SomeTrials) -> schemas.TensorBoard:
    return _board(request, tensorboard.start(folder, given.names))


@router.delete(ONE + "/tensorboards/{board}")
def stop_tensorboard(folder: Folder, board: str) -> schemas.Message:
    if not (found := next((one for one in tensorboard.running(folder) if one.id == board), None)):
        raise NotFound("There is no such TensorBoard. It may have ended.")
    tensorboard.stop(found)
    return {"message": "TensorBoard has stopped."}
