"""Decides which columns are parameters and which are objectives. What the table does not tell, the user has to."""

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from trialyard.compat.importing.study import Choices, check_directions, chosen_objectives, objective_option
from trialyard.compat.importing.tables import cells
from trialyard.compat.importing.tables.layouts import Layout
from trialyard.errors import InputError, did_you_mean, listed
from trialyard.runner.metrics import direction
from trialyard.search.fitting import spellings
from trialyard.spec.search import Objective

# These only make the options that a message proposes. They decide nothing.
_USUAL_PARAMETER = re.compile(
    r"\b(lr|eta|rate|batch|bs|dropout|momentum|decay|wd|warmup|optimi[sz]er|opt|scheduler|activation|layers?|depth"
    r"|width|hidden|units|heads|dim|kernel|alpha|beta\d?|gamma|lambda|c|estimators|leaves|subsample|epochs|seed"
    r"|model|arch)\b"
)
_USUAL_RESULT = re.compile(r"\b(best|final|last|val|test|train|eval|score|size mb|params|run|completed|stopped)\b")


@dataclass
class Columns:
    """`params` and `results` give the name of each such column."""

    params: dict[str, str]
    results: dict[str, str]
    objectives: list[Objective]


def columns_of(layout: Layout, choices: Choices) -> Columns:
    table = layout.table
    names = {column: column for column in table.columns} | layout.results | layout.params
    choices.check_renames({*names, *names.values()}, str(table.path))
    names = {column: choices.renames.get(column) or choices.renamed(name) for column, name in names.items()}
    params = _params(layout, choices, names)
    results = {column: names[column] for column in layout.results if column not in params}
    wanted = []
    for objective in choices.wanted:
        column = _find(objective.metric, results) or _find(objective.metric, names)
        if column in params:
            raise InputError(f"'{objective.metric}' is a parameter in {table.path}, so it cannot be the objective.")
        if column:
            # The file's spelling is the one that its trials will report.
            results[column] = names[column] if choices.objectives else objective.metric
        wanted.append(objective.model_copy(update={"metric": results[column]}) if column else objective)
    numeric = [name for column, name in results.items() if any(cells.may_be_number(row[column]) for row in table.rows)]
    own = [
        Objective(metric=results[column], mode=mode)
        for column, mode in layout.objectives().items()
        if column in results
    ]
    if not (wanted or own) and len(numeric) == 1 and params:
        wanted = [Objective(metric=numeric[0])]
    if not params or not (wanted or own):
        raise _undecided(layout, params, results, numeric, wanted or own)
    scores = [Objective(metric=results[column], mode="maximize") for column in layout.scores() if column in results]
    objectives = chosen_objectives(wanted or own, scores or own, numeric, str(table.path))
    check_directions(choices, objectives, scores or own, str(table.path))
    return Columns(params, results, objectives)


def _params(layout: Layout, choices: Choices, names: Mapping[str, str]) -> dict[str, str]:
    """Where the table marks its parameters, `--params` can only leave some out."""
    among = {column: names[column] for column in layout.params} or names
    params = {}
    for name in choices.params:
        if column := _find(name, among):
            params[column] = names[column]
        elif _find(name, names):
            raise InputError(f"--params: '{name}' is no parameter in {layout.tool}. These are: {_all(among)}.")
        else:
            raise InputError(f"--params: {layout.table.path} has no '{name}'.{did_you_mean(name, among.values())}")
    if not choices.params and layout.params:
        params = dict(among)
    if choices.like:
        space = choices.like.spec.space
        constants = [name for name, node in choices.like.spec.search_space.items() if not isinstance(node, Mapping)]
        for name in [*constants, *(name for dimension in space.dimensions for name in spellings(space, dimension))]:
            if column := _find(name, among):
                params[column] = name
    return params


def _find(name: str, names: Mapping[str, str]) -> str | None:
    """The column with that name or header. Letter case, spaces, `_` and `-` count only between two that fit."""
    for spelling in (str, _folded):
        found = [column for column, own in names.items() if spelling(name) in (spelling(own), spelling(column))]
        if len(found) == 1:
            return found[0]
        if found:
            return name if name in found else None
    return None


def _folded(name: str) -> str:
    return re.sub(r"[\s_-]+", "", name).lower()


def _undecided(
    layout: Layout,
    params: Mapping[str, str],
    results: Mapping[str, str],
    numeric: list[str],
    goals: Sequence[Objective],
) -> InputError:
    """Asks for all that is missing at once, and proposes options for the user to check."""
    path, questions, options = layout.table.path, [], []
    if not numeric:
        return InputError(f"{path} has no column of numbers that could be the objective. It has: {_all(results)}.")
    if not params:
        likely = [name for name in results.values() if _sounds_like_a_parameter(name)]
        likely = [name for name in likely if all(name != goal.metric for goal in goals)]
        numeric = [name for name in numeric if name not in likely]
        questions.append("which columns are parameters")
        options.append(shlex.join(["--params", *(likely or ["COLUMN", "..."])]))
    if not goals:
        questions.append("which is the objective" if questions else "which column is the objective")
        goals = [Objective(metric=max(numeric, key=_likeness_to_an_objective, default="COLUMN"))]
        options.append(objective_option(goals))
    elif any(not (goal.mode or goal.mode_by_name) for goal in goals):
        questions.append("whether lower or higher is better")
        options.append(objective_option(goals))
    columns = _all(results) if not params else listed(numeric, 40)
    return InputError(
        f"{path} does not say {', or '.join(questions)}. Its {'results' if params else 'columns'}: {columns}.\n"
        f"Check these options, and add them: {' '.join(options)}\n"
        "Or take them from an experiment file, with --like FILE."
    )


def _sounds_like_a_parameter(name: str) -> bool:
    words = re.sub(r"[\W_]+", " ", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)).lower()
    is_result = direction.better(name) or (_USUAL_RESULT.search(words) and "batch" not in words)
    return bool(_USUAL_PARAMETER.search(words)) and not is_result


def _likeness_to_an_objective(name: str) -> tuple[bool, bool, bool]:
    is_quality = direction.of_objective(name) is not None and not direction.is_speed(name)
    return is_quality, bool(re.search("val|dev|mean_test", name, re.IGNORECASE)), "train" not in name.lower()


def _all(names: Mapping[str, str]) -> str:
    return listed(list(dict.fromkeys(names.values())), 40)
