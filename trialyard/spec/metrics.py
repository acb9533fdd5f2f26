"""What is measured besides a trial's own reports: its `metrics:` sources, and the monitor."""

import re
from typing import Literal, Self

from pydantic import Field, NonNegativeInt, field_validator, model_validator

from trialyard.errors import InputError, Key
from trialyard.spec.base import Block
from trialyard.spec.values import Seconds

_FILE_KINDS = ("csv", "jsonl", "tensorboard")


class Ratio(Block):
    """A metric's value divided by a fixed number, such as TFLOPS by the chip's peak."""

    tag: str
    over: float = Field(gt=0, allow_inf_nan=False)


class MetricSource(Block):
    """Reads results from a program that cannot be made to report them."""

    regex: str | None = Field(None, description="Searched in each output line. Named groups are metrics.")
    name: str | None = Field(None, description="The metric of a regex's one unnamed group.")
    after: str | None = Field(None, description="A regex for a heading. Only the first match after each counts.")
    csv: str | None = Field(None, description="A file or a glob, in the trial's output folder or its working folder.")
    jsonl: str | None = Field(
        None, description="The same for JSON lines; - is the output, with the dicts printed there."
    )
    tensorboard: str | None = Field(None, description="The same for event files or their folders; . is everywhere.")
    step: str = Field("step", description="The group, column, key or tag that holds the step, such as epoch.")
    aggregate: Literal["last", "min", "max", "mean", "average", "median"] | None = Field(
        None, description="Makes each metric's final value from its points. Without it, the last point counts."
    )
    include: list[str] | None = Field(None, description="Regexes for the start of the names to keep. Default: all.")
    exclude: list[str] | None = Field(None, description="Regexes for the start of the names to leave out.")
    skip_first: NonNegativeInt | None = Field(None, description="Points of each metric to leave out, as a warm-up.")
    skip_last: NonNegativeInt | None = None
    ratios: dict[str, Ratio] | None = Field(None, description="More metrics, by name.")

    @property
    def counts_epochs(self) -> bool:
        return self.step.lower().rpartition("/")[2] == "epoch"

    @model_validator(mode="after")
    def _check(self) -> Self:
        given = self.to_json()
        if sum(key in given for key in ("regex", *_FILE_KINDS)) != 1:
            raise InputError("give exactly one of regex, csv, jsonl and tensorboard.")
        for key in _FILE_KINDS:
            path = given.get(key, ".")
            if not path or path.startswith(("/", "~", "$")) or "://" in path or ".." in path.split("/"):
                raise InputError(
                    "must be a name in the trial's own folder, so that trials do not mix. Write it as seen from the "
                    "trial's working folder, or from $TRIALYARD_OUTPUT_DIR.",
                    (key,),
                )
        if self.csv == "-":
            raise InputError("must name a file. Read the output with a regex source.", ("csv",))
        if self.name and (self.csv or self.tensorboard):
            raise InputError("this source names each metric after its column or tag. Remove it.", ("name",))
        for key in ("include", "exclude"):
            for index, text in enumerate(given.get(key, [])):
                _compiled(text, (key, index))
        if self.after is not None:
            if self.regex is None:
                raise InputError("only a regex source has headings. Remove it.", ("after",))
            _compiled(self.after, ("after",))
        if self.regex is not None:
            pattern = _compiled(self.regex, ("regex",))
            named = pattern.groupindex.keys() - {self.step}
            unnamed = pattern.groups - len(pattern.groupindex)
            if (self.name or not named) and unnamed != 1:
                raise InputError(r"needs one group around the number, or named ones: loss=(?P<loss>\S+).", ("regex",))
        return self


class Monitor(Block):
    """Samples each node's CPU, memory, network and GPUs while a trial runs."""

    enable: bool = True
    sample_interval: Seconds = Field(1, description="From one sample to the next.")
    sample_duration: Seconds = Field(10, description="The window over which CPU and network use are averaged.")

    @field_validator("sample_interval")
    @classmethod
    def _not_too_often(cls, seconds: float) -> float:
        if seconds < 0.1:
            raise ValueError("must be at least 0.1s, or the monitor would slow what it watches")
        return seconds


def _compiled(text: str, key: Key) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except (re.error, OverflowError, RecursionError) as error:
        raise InputError(f"not a valid regular expression: {error}.", key) from None
