"""What the columns mean in each tool's export. A table that is none of these is a sheet, whose user has to say."""

import re
from collections.abc import Mapping

from trialyard.analysis.export import EXCLUDED
from trialyard.compat.importing.optuna_studies import INFEASIBLE, constraints_of
from trialyard.compat.importing.study import Choices, Record
from trialyard.compat.importing.tables import cells
from trialyard.compat.importing.tables.table import Row, Table
from trialyard.errors import InputError
from trialyard.spec.literals import as_text
from trialyard.spec.records import State
from trialyard.spec.search import UNNAMED, Mode
from trialyard.spec.space import flatten


class Layout:
    """A sheet kept by hand. `params` and `results` give the name that each such column has here."""

    tool = "a sheet"
    # The columns that say what became of a trial, in lower case. Of each kind, the first that the table has counts.
    STATE: tuple[str, ...] = ("state", "status")
    STARTED: tuple[str, ...] = ()
    ENDED: tuple[str, ...] = ()
    DURATION: tuple[str, ...] = ()
    ORDER: tuple[str, ...] = ()
    IGNORED: tuple[str, ...] = ()
    ALWAYS_FILLED: tuple[str, ...] = ()  # by the tool, so that a row without it was added later

    def __init__(self, table: Table) -> None:
        self.table = table
        self.state, self.order = table.find(*self.STATE), table.find(*self.ORDER)
        self.started, self.ended = table.find(*self.STARTED), table.find(*self.ENDED)
        self.duration = table.find(*self.DURATION)
        self.params = self.find_params()
        self.results = self.find_results()

    @classmethod
    def fits(cls, table: Table) -> bool:
        return True

    def is_tools_row(self, row: Row) -> bool:
        column = self.table.find(*self.ALWAYS_FILLED)
        return column is None or bool(row[column])

    def find_params(self) -> dict[str, str]:
        """Empty if the table does not tell parameters from results."""
        return {}

    def find_results(self) -> dict[str, str]:
        taken = {*self.params, self.state, self.order, self.started, self.ended, self.duration}
        return {name: name for name in self.table.columns if name not in taken and name.lower() not in self.IGNORED}

    def objectives(self) -> dict[str, Mode | None]:
        """The columns that the tool optimised, and in which direction, as far as the table tells."""
        return {}

    def scores(self) -> list[str]:
        """The columns in which higher is better, whatever their names suggest."""
        return []

    def metric_constraints(self, choices: Choices) -> list[str]:
        return []

    def complete(self, record: Record, row: Row, choices: Choices) -> None:
        """Adds what only this tool's rows say."""


class Trialyard(Layout):
    tool = "an export of Trialyard's"
    STARTED, ENDED, ORDER = ("started",), ("ended",), ("sequence",)
    ALWAYS_FILLED = ("state",)

    def __init__(self, table: Table) -> None:
        for row in table.rows:  # The export puts an apostrophe before what a spreadsheet would run.
            for name, text in row.cells.items():
                row.cells[name] = re.sub(r"(^|;)'(?=[\s\"]*[-=+@\uff0d\uff1d\uff0b\uff20])", r"\1", text)
        self._value = str(table.find("value"))
        self._objectives: dict[str, Mode | None] = {}
        super().__init__(table)
        numbers = [row[self.order] for row in table.rows if row[self.order].isdecimal() and self.is_tools_row(row)]
        self._indices = {number: index for index, number in enumerate(sorted(numbers, key=int))}

    @classmethod
    def fits(cls, table: Table) -> bool:
        return all(map(table.find, ("sequence", "state", "value"))) and bool(table.starting("params."))

    def find_params(self) -> dict[str, str]:
        return self.table.starting("params.")

    def find_results(self) -> dict[str, str]:
        """An objective is read from its metric's column, unless that has other numbers, as it has with `use: best`."""
        results = self.table.starting("metrics.")
        stated = re.findall(r"(minimize|maximize) (.+?)(?=, minimize |, maximize |$)", self._common_cell("objective"))
        if not stated:  # The first release did not write that column.
            column = next((column for column in results if self._equals(column, self._value)), self._value)
            self._objectives[column] = None
            results.setdefault(column, "value")
        for mode, name in stated:
            ranked_by = f"values.{name}" if len(stated) > 1 else self._value
            column = f"metrics.{name}"
            if not self._equals(column, ranked_by):
                if column in results:
                    results[column] = f"final.{name}"
                column = ranked_by
            results[column], self._objectives[column] = name, mode
        return results

    def objectives(self) -> dict[str, Mode | None]:
        return self._objectives

    def metric_constraints(self, choices: Choices) -> list[str]:
        written = cells.literal(self._common_cell("metricconstraints") or "[]")
        if not isinstance(written, list):
            raise InputError(f"{self.table.path}: the column metricConstraints holds no list. Correct or remove it.")
        return [re.sub(r"[\w.]+", lambda name: choices.renamed(name[0]), str(text)) for text in written]

    def complete(self, record: Record, row: Row, choices: Choices) -> None:
        reason = row[self.table.find("reason")]
        record.id = row[self.table.find("id")]
        record.has_value = bool(row[self._value])
        record.excluded = reason.startswith(EXCLUDED)
        record.reason = reason.removeprefix(EXCLUDED).removeprefix("; ") or None
        record.repeat, record.race = self._count(row, "repeat") or 0, self._count(row, "race") or 1
        record.confirms = self._indices.get(str(self._count(row, "confirms"))) if record.repeat else None
        is_unnamed = self._objectives == {self._value: None}
        if is_unnamed and record.has_value and choices.wanted and choices.wanted[0].use != "final":
            record.metrics[choices.wanted[0].metric] = record.metrics.pop(choices.renamed("value"))

    def _equals(self, column: str, values: str) -> bool:
        """Whether the column agrees with that of the values, in each row that has one."""
        return column in self.table.columns and all(row[values] in ("", row[column]) for row in self.table.rows)

    def _common_cell(self, name: str) -> str:
        """What all trials have in that column."""
        column = self.table.find(name)
        rows = [row for row in self.table.rows if row[column]]
        for row in rows:
            if row[column] != rows[0][column]:
                message = f"its {column} is not that of line {rows[0].line}. Import each experiment by itself."
                raise self.table.error(row, message)
        return rows[0][column] if rows else ""

    def _count(self, row: Row, name: str) -> int | None:
        text = row[self.table.find(name)]
        return int(float(text)) if re.fullmatch(r"[0-9]{1,6}(\.0)?", text) else None


class Optuna(Layout):
    tool = "Optuna's trials_dataframe()"
    STARTED, ENDED, ORDER = ("datetime_start",), ("datetime_complete",), ("number",)
    ALWAYS_FILLED = ("state",)

    @classmethod
    def fits(cls, table: Table) -> bool:
        has_values = table.find("value") or table.starting("value_", "values_")
        return bool(has_values and table.starting("params_") and table.find("number", "state"))

    def find_params(self) -> dict[str, str]:
        return self.table.starting("params_")

    def find_results(self) -> dict[str, str]:
        values = self._values()
        others = self.table.starting("user_attrs_")
        return values | {column: column if name in values.values() else name for column, name in others.items()}

    def objectives(self) -> dict[str, Mode | None]:
        return dict.fromkeys(self._values())

    def _values(self) -> dict[str, str]:
        if only := self.table.find("value"):
            return {only: UNNAMED}
        named = self.table.starting("value_", "values_")
        return {column: column if name.isdigit() else name for column, name in named.items()}

    def complete(self, record: Record, row: Row, choices: Choices) -> None:
        reports = self.table.starting("intermediate_values_").items()
        name = choices.renamed(next(iter(self._values().values())))
        curve = {int(step): _number(row[column]) for column, step in reports if step.isdecimal()}
        record.curve = [(step, {name: value}) for step, value in sorted(curve.items()) if value is not None]
        named = self.table.starting("system_attrs_constraints:").items()
        attributes: dict[str, object] = {f"constraints:{key}": _number(row[column]) or 0 for column, key in named}
        listed = cells.literal(row[self.table.find("system_attrs_constraints")])
        if isinstance(listed, list | tuple) and all(isinstance(value, int | float) for value in listed):
            attributes["constraints"] = listed
        if any(value > 0 for value in constraints_of(attributes).values()):
            record.excluded, record.reason = True, record.reason or INFEASIBLE


class ScikitLearn(Layout):
    tool = "scikit-learn's cv_results_"
    IGNORED = ALWAYS_FILLED = ("params",)

    def __init__(self, table: Table) -> None:
        super().__init__(table)
        self._last_round = max((_number(row[table.find("iter")]) or 0 for row in table.rows), default=0)

    @classmethod
    def fits(cls, table: Table) -> bool:
        return bool(table.starting("mean_test_") and table.starting("param_"))

    def find_params(self) -> dict[str, str]:
        return self.table.starting("param_")

    def objectives(self) -> dict[str, Mode | None]:
        tested = self.table.starting("mean_test_")
        return dict.fromkeys(tested, "maximize") if len(tested) == 1 else {}

    def scores(self) -> list[str]:
        """Its scorers turn each loss into a score."""
        return list(self.table.starting("mean_test_", "mean_train_"))

    def complete(self, record: Record, row: Row, choices: Choices) -> None:
        # An empty cell may be None, or a parameter of another grid. The column `params` tells which.
        for column, name in self.params.items():
            if not row[column] and f"{name!r}: None" in row[self.table.find("params")]:
                record.params[choices.renamed(name)] = None
        if not any(row[column] for column in self.table.starting("mean_test_")):
            record.state, record.reason = State.FAILED, "its fits failed"
        elif (_number(row[self.table.find("iter")]) or 0) < self._last_round:
            record.state, record.reason = State.EARLY_STOPPED, "scored in an early round of successive halving"


class Mlflow(Layout):
    """What `mlflow.search_runs()` and `mlflow experiments csv` give."""

    tool = "MLflow's runs"
    STARTED, ENDED = ("start_time",), ("end_time",)
    ALWAYS_FILLED = ("status",)

    @classmethod
    def fits(cls, table: Table) -> bool:
        return bool(table.starting("params.") and table.starting("metrics."))

    def find_params(self) -> dict[str, str]:
        return self.table.starting("params.")

    def find_results(self) -> dict[str, str]:
        labels = {self.table.find("run_id"): "run_id", self.table.find("tags.mlflow.runname"): "run_name"}
        return self.table.starting("metrics.") | {column: name for column, name in labels.items() if column}


class MlflowPage(Layout):
    """The download of MLflow's web page, which does not mark its parameters."""

    tool = "a download from MLflow's page"
    STARTED, DURATION = ("start time",), ("duration",)
    IGNORED = ("source type", "source name", "user")

    @classmethod
    def fits(cls, table: Table) -> bool:
        return all(map(table.find, ("run id", "source type", "status")))


class WandbPage(Layout):
    """The export of the table of runs in Weights & Biases, which does not mark its parameters."""

    tool = "an export from the page of Weights & Biases"
    STARTED, DURATION = ("created",), ("runtime",)
    IGNORED = ("agent", "user", "tags", "sweep", "_wandb")

    @classmethod
    def fits(cls, table: Table) -> bool:
        return all(map(table.find, ("name", "state", "created", "runtime")))


class WandbApi(Layout):
    """What the recipe in the manual of Weights & Biases writes: a mapping in each of `config` and `summary`."""

    tool = "an export from the API of Weights & Biases"
    ENDED, DURATION = ("summary._timestamp",), ("summary._runtime",)

    def __init__(self, table: Table) -> None:
        for column in (str(table.find("config")), str(table.find("summary"))):
            for row in table.rows:
                mapping = cells.literal(row[column] or "{}")
                if not isinstance(mapping, Mapping):
                    raise table.error(row, f"the cell of '{column}' is not a mapping of plain values. Correct it.")
                row.cells |= {name: as_text(value) for name, value in flatten(mapping, column).items()}
        table.columns = list(dict.fromkeys([*table.columns, *(name for row in table.rows for name in row.cells)]))
        super().__init__(table)

    @classmethod
    def fits(cls, table: Table) -> bool:
        config = table.find("config")
        return bool(config and table.find("summary") and any(row[config].startswith("{") for row in table.rows))

    def find_params(self) -> dict[str, str]:
        return {column: name for column, name in self.table.starting("config.").items() if not name.startswith("_")}

    def find_results(self) -> dict[str, str]:
        results = {column: name for column, name in self.table.starting("summary.").items() if not name.startswith("_")}
        return results | ({column: "name"} if (column := self.table.find("name")) else {})


class RayTune(Layout):
    tool = "Ray Tune's results"
    STATE, ENDED, DURATION = (), ("timestamp",), ("time_total_s",)
    ALWAYS_FILLED = ("trial_id",)
    IGNORED = (
        *("checkpoint_dir_name", "date", "done", "episodes_total", "experiment_id", "experiment_tag", "hostname"),
        *("iterations_since_restore", "logdir", "node_ip", "pid", "should_checkpoint", "time_since_restore"),
        *("time_this_iter_s", "timesteps_since_restore", "timesteps_total", "warmup_time"),
    )

    @classmethod
    def fits(cls, table: Table) -> bool:
        return bool(table.starting("config/") or (table.starting("config.") and table.find("trial_id")))

    def find_params(self) -> dict[str, str]:
        return {column: name.replace("/", ".") for column, name in self.table.starting("config/", "config.").items()}

    def objectives(self) -> dict[str, Mode | None]:
        reported = [column for column in self.results if column.lower() not in ("training_iteration", "trial_id")]
        return dict.fromkeys(reported) if len(reported) == 1 else {}


def layout_of(table: Table) -> Layout:
    kinds = (Trialyard, Optuna, ScikitLearn, Mlflow, MlflowPage, WandbPage, WandbApi, RayTune, Layout)
    return next(kind for kind in kinds if kind.fits(table))(table)


def _number(text: str) -> float | None:
    """For a cell that a program wrote, so that it has no separator of thousands."""
    value = cells.number(text.replace(cells.COMMA, cells.POINT), cells.POINT)
    return None if value is None else float(value)
