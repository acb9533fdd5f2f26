"""The options of the commands that compare and judge results. SuperBench's spellings work too."""

from dataclasses import dataclass, field

from trialyard.cli.options import Json, switch, value, word

FORMATS = ["table", "json", "jsonl", "csv", "markdown", "md", "junit", "xml"]


@dataclass
class Written:
    output: str | None = value("FILE", "write here, not to stdout", flags=("-o", "--output"))


@dataclass
class Formatted(Written, Json):
    format: str | None = field(
        default=None,
        metadata={
            "args": ["--format", "--output-file-format"],
            "type": str,
            "choices": FORMATS,
            "metavar": "FORMAT",
            "help": "table, json, jsonl, csv, markdown or junit (default: by FILE's name, or table)",
        },
    )


@dataclass
class Compare(Formatted):
    ids: list[str] = word("ids", "experiments; the others are set against the first", "+")
    against: str | None = value("ID|last:N", "judge each by this run, or by its last N; exit with 1 on a regression")
    min_effect: str | None = value(
        "PERCENT", "a smaller change is never a regression (default: each run's minEffect, 5%%)"
    )


@dataclass
class Source:
    source: str | None = word("source", "a run's id, a results-summary.jsonl or a SuperBench output folder", "?")
    data_file: str | None = value("FILE", "the same as SOURCE", flags=("-d", "--data-file", "--raw-data-file"))
    output_dir: str | None = value("FOLDER", "write here, under SuperBench's name for the file")
    decimals: int | None = value(
        "N", "round to this many (default: 2 in a summary with rules)", int, ("--decimals", "--decimal-place-value")
    )


@dataclass
class Summary(Formatted, Source):
    rules: str | None = value("FILE", "which statistics of which metrics", flags=("-r", "--rules", "--rule-file"))


@dataclass
class Baseline(Written, Json, Source):
    summary_rules: str | None = value(
        "FILE",
        "which metrics, and how to pool them",
        flags=("-r", "-sr", "--rules", "--summary-rules", "--summary-rule-file"),
    )
    diagnosis_rules: str | None = value(
        "FILE", "leave out the values that break these", flags=("-dr", "--diagnosis-rules", "--diagnosis-rule-file")
    )
    baseline: str | None = value("FILE", "keep this one's values", flags=("-b", "--baseline", "--baseline-file"))


@dataclass
class Diagnose(Formatted, Source):
    rules: str | None = value("FILE", "what rejects a node", flags=("-r", "--rules", "--rule-file"))
    baseline: str | None = value("FILE", "the expected values", flags=("-b", "--baseline", "--baseline-file"))
    output_all: bool = switch("list the accepted nodes too", ("--all", "--output-all"))
