"""The replies of the JSON API.

Times are seconds since 1970. Parameters are flat, with dotted names, except in `nested`. `sequence` is a trial's
number. A measured number that is not finite is sent as "NaN", "Infinity" or "-Infinity".
"""

from typing import Any, Literal

from typing_extensions import TypedDict  # pydantic cannot describe Python 3.11's own

Value = float | str


class Problem(TypedDict):
    """The body of each reply with a status of 400 or more."""

    error: str


class Message(TypedDict):
    message: str


class Versions(TypedDict):
    """A version changes whenever its experiment may have. `all` changes with any of them."""

    all: str
    experiments: dict[str, str]


class Goal(TypedDict):
    metric: str
    mode: str


class Repeats(TypedDict):
    """What a mean rests on: `count` results of `planned` repeats. `spreads` has each objective's standard deviation,
    and is null with a single result."""

    count: int
    failed: int
    stopped: int
    planned: int
    spreads: list[float] | None


class Best(TypedDict):
    """`values` has one for each objective. With `repeats`, they are means."""

    sequence: int
    id: str
    values: list[float]
    repeats: Repeats | None
    params: dict[str, Any]
    nested: dict[str, Any]


class Experiment(TypedDict):
    """`id` names it in URLs. `state` is running, done, stopped, failed, interrupted, or else unreadable, and then
    `reason` is the error. `suite` and `date` are set for a suite's run."""

    id: str
    name: str | None
    state: str
    reason: str | None
    folder: str
    created: float | None
    ended: float | None
    activeSeconds: float
    trials: int
    confirming: int
    maxTrialNumber: int | None
    counts: dict[str, int]
    objectives: list[Goal]
    best: float | None
    bestRepeats: Repeats | None
    tuner: str | None
    services: list[str]
    suite: str | None
    date: str | None


class Experiments(TypedDict):
    """Newest first."""

    home: str | None
    total: int
    experiments: list[Experiment]


class Reason(TypedDict):
    """Trials whose reasons differ only in their numbers. `reason` is that of the first in `examples`."""

    state: str
    reason: str
    count: int
    examples: list[int]


class Worker(TypedDict):
    """`state` is its lease's: requested, active, releasing or released. `running` lists trials."""

    name: str
    service: str
    state: str
    nodes: int
    link: str | None
    running: list[int]
    attempts: int
    failures: int
    busySeconds: float


class Settings(TypedDict):
    """What `change` can set. Durations are seconds."""

    trialConcurrency: int
    maxTrialNumber: int | None
    maxExperimentDuration: float | None
    maxTrialDuration: float | None
    searchSpace: dict[str, Any]


class Interval(TypedDict):
    """A mean and the ends of its 95% interval, which are null with too few runs."""

    mean: float
    low: float | None
    high: float | None


class Candidate(TypedDict):
    """`origin` is its trial in the search. `means` has one for each objective, and `behind` is from the leader."""

    trial: int
    origin: int
    params: dict[str, Any]
    status: str
    standing: str
    runs: int
    failed: int
    means: list[Interval]
    behind: Interval | None
    baseline: bool


class Confirmation(TypedDict):
    """What `trialyard confirm --json` prints."""

    verdict: str
    text: str
    winner: int | None
    gain: Interval | None
    margin: float
    runs: int
    budget: int
    metrics: list[str]
    candidates: list[Candidate]


class Usage(TypedDict):
    """What `trialyard status --json` has as `usage`."""

    secondsLeft: float | None
    mayEndSooner: bool
    machineHours: float
    gpuHours: float
    trialHours: float
    savedHours: float
    savedShare: float


class Luck(TypedDict):
    """`rivals` are the trials that cannot be told apart from the best."""

    reported: float
    expected: float
    noise: float
    rivals: list[int]
    hasAllRivals: bool


class Edge(TypedDict):
    name: str
    side: str
    end: float
    newEnd: float


class Appraisal(TypedDict):
    """As in `trialyard best --json`, for the trial `best`. `widen` is the command that goes on beyond the edges."""

    best: int | None
    luck: Luck | None
    edges: list[Edge]
    widen: str | None


class Overview(TypedDict):
    """`file` is the experiment as YAML, with secrets masked. `nni` says whether nni/ID/ has NNI's own pages."""

    experiment: Experiment
    best: Best | None
    confirmation: Confirmation | None
    challenger: int | None  # a trial that was found since the race, and looks better than its winner
    usage: Usage | None
    settings: Settings
    searchSpaceText: str
    file: str
    waits: list[Reason]
    failures: list[Reason]
    workers: list[Worker]
    workerCount: int
    nni: bool
    tensorboard: bool


class Line(TypedDict):
    """Lists of one length. `time` is when the trial ended, and `elapsed` for how long some trial had run by then."""

    sequence: list[int]
    time: list[float]
    elapsed: list[float]
    value: list[float]
    repeats: list[Repeats | None]


class Progress(TypedDict):
    """`points` is a sample of the `total` results. `best` has each improvement."""

    objective: Goal | None
    total: int
    points: Line
    best: Line


class Row(TypedDict):
    """`values` is null for a trial that cannot rank; `metrics` then still says what it reported. `rank` counts from
    1. `run` is set in a suite. Long text is cut in lists, and whole in one trial's reply. With `repeats`,
    `means` are those of its setting, which it ranks by."""

    sequence: int
    id: str
    state: str
    reason: str | None
    values: list[float] | None
    means: list[float] | None
    repeats: Repeats | None
    rank: int | None
    params: dict[str, Any]
    metrics: dict[str, Value]
    service: str | None
    attempts: int
    started: float | None
    ended: float | None
    seconds: float | None
    excluded: bool
    run: str | None


class Trials(TypedDict):
    """`matching` of `total` pass the filters. `params` and `metrics` name the columns."""

    total: int
    matching: int
    offset: int
    counts: dict[str, int]
    objectives: list[Goal]
    params: list[str]
    metrics: list[str]
    trials: list[Row]


class Attempt(TypedDict):
    """`outcome` is a trial's state, or lost; null while it is open. `nodes` are those that have a log."""

    number: int
    worker: str
    link: str | None
    started: float | None
    ended: float | None
    outcome: str | None
    reason: str | None
    exitCode: int | None
    nodes: list[int]


class Curve(TypedDict):
    """Thinned from `total` points. The ends, peaks and dips stay."""

    sequence: int
    state: str
    best: bool
    metric: str
    total: int
    step: list[float]
    value: list[Value]


class TrialDetail(TypedDict):
    """`curves` are of the latest attempt, objectives first. `output` is its folder, if that is here."""

    trial: Row
    nested: dict[str, Any]
    objectives: list[Goal]
    attempts: list[Attempt]
    curves: list[Curve]
    output: str | None


class Log(TypedDict):
    """The bytes from `start` to `end`, of `size`. To follow it, ask again with offset=`end` while `open`."""

    text: str
    start: int
    end: int
    size: int
    attempt: int
    node: int
    open: bool


class Curves(TypedDict):
    """Of the best trials, the running ones and a sample of the rest. `metrics` are those that have curves."""

    metric: str | None
    metrics: list[str]
    total: int
    curves: list[Curve]


class Dimension(TypedDict):
    """If `categorical`, its values are text, out of `categories`. A value is null where a trial has none."""

    name: str
    log: bool
    categorical: bool
    categories: list[str]
    values: list[Value | None]


class Cloud(TypedDict):
    """`values` has a list for each objective."""

    total: int
    sequence: list[int]
    values: list[list[float]]
    repeats: list[Repeats | None]


class Points(Cloud):
    """A sample of the `total` results, best first."""

    objectives: list[Goal]
    params: list[Dimension]


class Share(TypedDict):
    """The true share likely lies between `low` and `high`. It is `sure` if those are close to it."""

    name: str
    share: float
    low: float
    high: float
    sure: bool


class Importance(TypedDict):
    """Largest first, from a sample of `trials`. If there are none, `note` says why."""

    metric: str | None
    trials: int
    shares: list[Share]
    note: str | None


class Pareto(TypedDict):
    objectives: list[Goal]
    front: Cloud
    others: Cloud


class Bar(TypedDict):
    """An attempt. `lane` keeps apart those that overlap on one worker. `ended` is null while it runs."""

    sequence: int
    attempt: int
    worker: str
    lane: int
    started: float
    ended: float | None
    state: str


class Timeline(TypedDict):
    """Of the trials from `first` to `last`, out of `total`."""

    total: int
    first: int
    last: int
    bars: list[Bar]


class Standing(TypedDict):
    """Of an experiment, or of one service in it."""

    experiment: str
    name: str | None
    service: str
    objective: Goal | None
    trials: int
    failures: int
    best: Best | None
    secondsToBest: float | None
    medianTrialSeconds: float | None
    progress: Line


class Result(TypedDict):
    state: str
    value: float | None
    seconds: float | None
    service: str | None


class Pair(TypedDict):
    """A trial beside its replays, by experiment."""

    sequence: int
    params: dict[str, Any]
    results: dict[str, Result]


Status = Literal[
    "regressed",
    "failed",
    "vanished",
    "changed",
    "open",
    "accepted",
    "improved",
    "steady",
    "unjudged",
    "new",
    "skipped",
    "absent",
]


class Change(TypedDict):
    """A metric against its baseline, `before`. `change`, its interval from `low` to `high`, and the `limit` past
    which it counts are fractions of that. Without a `metric` it is about the whole run. The counts and spreads
    are of the repeats that `before` and `after` are means of."""

    experiment: str
    date: str | None
    run: str
    service: str
    metric: str | None
    status: Status
    better: str | None
    reference: str | None
    before: float | None
    after: float | None
    change: float | None
    low: float | None
    high: float | None
    limit: float | None
    reason: str | None
    since: str | None
    beforeCount: int | None
    beforeSpread: float | None
    afterCount: int | None
    afterSpread: float | None


class Comparison(TypedDict):
    """`parameters` are those whose best values differ, by experiment. `changes` set suites against the first."""

    experiments: list[Standing]
    services: list[Standing]
    parameters: dict[str, dict[str, Any]]
    pairs: list[Pair]
    changes: list[Change]
    notes: list[str]


class Suite(TypedDict):
    name: str
    count: int
    latest: Experiment


class Suites(TypedDict):
    suites: list[Suite]


class Night(TypedDict):
    """One experiment of a suite. `verdict` is null while it runs, and where nothing could be compared. If it is
    `stored`, it is the one that the night ended with."""

    id: str
    date: str | None
    created: float | None
    state: str
    production: bool
    baseline: str
    stored: bool
    verdict: Literal["passed", "failed"] | None
    notes: list[str]


class Cell(TypedDict):
    """`state` is a trial's state, or missed. `verdict` is the worst of its metrics', and `metric`, `value`, its `count`
    and `spread` over repeats, and `change` are that one's. `sequence` is the trial to look at, and `since` the
    date on which a regression began."""

    state: str
    verdict: Status | None
    metric: str | None
    value: float | None
    count: int | None
    spread: float | None
    change: float | None
    reason: str | None
    since: str | None
    acceptable: bool
    sequence: int | None


class SuiteRun(TypedDict):
    """A cell for each night, null where it was not run."""

    run: str
    entry: str
    channel: str | None
    matrix: dict[str, Any]
    quarantined: bool
    cells: list[Cell | None]


class Matrix(TypedDict):
    """The last nights of `total`, oldest first."""

    name: str
    total: int
    nights: list[Night]
    runs: list[SuiteRun]
    runCount: int


class Series(TypedDict):
    metric: str
    better: str | None
    points: list[Change]


class Trend(TypedDict):
    """Each metric of one run, over the nights."""

    name: str
    run: str
    series: list[Series]


class TensorBoard(TypedDict):
    """A TensorBoard. This server shows it at tensorboard/ID/, behind the same token."""

    id: str
    url: str
    trials: list[int]


class TensorBoards(TypedDict):
    boards: list[TensorBoard]
