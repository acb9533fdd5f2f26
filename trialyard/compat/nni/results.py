"""What an experiment's getters return. The attributes are spelt as in NNI."""

import json
from dataclasses import dataclass, field, fields
from typing import Any, Self

from trialyard.compat.rest.wire import Json


@dataclass
class TrialResult:
    parameter: dict[str, Any]
    value: Any
    trialJobId: str

    @classmethod
    def of(cls, row: Json) -> Self:
        return cls(**row | {"value": json.loads(row["value"])})


@dataclass
class TrialMetricData:
    timestamp: int
    trialJobId: str
    parameterId: str
    type: str
    sequence: int
    data: Any

    @classmethod
    def of(cls, row: Json) -> Self:
        return cls(**row | {"data": json.loads(json.loads(row["data"]))})


@dataclass
class TrialHyperParameters:
    parameter_id: int | None
    parameter_source: str
    parameters: dict[str, Any]
    parameter_index: int = 0
    placement_constraint: dict[str, Any] | None = None
    version_info: dict[str, Any] | None = None


@dataclass
class TrialJob:
    trialJobId: str
    status: str
    startTime: int
    sequenceId: int
    logPath: str = ""
    endTime: int = -1
    stderrPath: str = ""
    hyperParameters: list[TrialHyperParameters] = field(default_factory=list)
    finalMetricData: list[TrialMetricData] = field(default_factory=list)
    message: str = "--"

    @classmethod
    def of(cls, row: Json) -> Self:
        job = cls(**{one.name: row[one.name] for one in fields(cls) if one.name in row})
        job.hyperParameters = [TrialHyperParameters(**json.loads(text)) for text in row.get("hyperParameters", [])]
        job.finalMetricData = list(map(TrialMetricData.of, row.get("finalMetricData", [])))
        return job
