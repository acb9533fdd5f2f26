"""Each parser of ours gives a value or a clear refusal, whatever it is fed."""

import contextlib
import csv
import datetime
import io
import json
import math
import shlex
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from tests.properties.drawing import DATA, ODD, SCALARS, TEXT, damaged, examples, soup
from trialyard.analysis.criteria import Criteria
from trialyard.analysis.csv_export import to_csv
from trialyard.errors import InputError
from trialyard.runner.metrics import tfevents
from trialyard.runner.metrics.reports import Reports
from trialyard.runner.protocol import decode, encode
from trialyard.runner.transport.frames import Frames, frame
from trialyard.services.base import ServiceError
from trialyard.services.stream import StreamChannel
from trialyard.spec import document, values
from trialyard.spec.command import Command
from trialyard.spec.constraints import Constraint
from trialyard.spec.literals import as_text
from trialyard.spec.node import Node
from trialyard.suites.placeholders import Scope

ATOMS = ["a", "b.c", "x", "0", "1", "2.5", "1e999", "9" * 400, "'t'", "true", "None", "[]", "1j", "b''", "..."]
FORMS = ["({} %s {})" % sign for sign in "+ - * / // % ** < <= == != in and or is @ ,".split()]  # noqa: SIM905, UP031
FORMS += ["not {}", "-{}", "[{}, {}]", "{}[{}]", "{}.values()", "{}.get({})", "{} if x else {}", "[{} for a in {}]"]
FORMS += [f"{name}({{}})" for name in ("log", "exp", "int", "mean", "median", "sum", "sorted", "len", "max")]
FORMS += ["min({}, {})", "round({}, {})", "{} not in {}", "{} is not {}"]
TERMS = st.recursive(
    st.sampled_from(ATOMS) | st.just("x"),
    lambda inner: st.builds(str.format, st.sampled_from(FORMS), inner, inner),
    max_leaves=5,
)
EXPRESSIONS = TERMS | st.builds("{} < {}".format, TERMS, TERMS) | soup(*ATOMS, "lambda x:", "<", "not", "is", "min(")


def refusing():
    return contextlib.suppress(InputError)


@examples
@given(EXPRESSIONS, st.dictionaries(st.sampled_from(["a", "b.c", "x"]), SCALARS | DATA))
def test_constraints(text, params):
    with refusing():
        verdict = Constraint(text).check(params)
        assert verdict is None or (type(verdict[0]), type(verdict[1])) == (bool, float)


@pytest.mark.filterwarnings("ignore::SyntaxWarning")
@examples
@given(EXPRESSIONS, st.floats() | st.dictionaries(st.just("t"), st.floats() | st.dictionaries(TEXT, st.floats())))
def test_criteria(text, argument):
    with refusing():
        criteria = Criteria(text)
        with contextlib.suppress(ArithmeticError, LookupError, TypeError, ValueError):  # which rules put into words
            assert criteria.holds(argument) in (True, False)


SHELL = ["{{x}}", "{{ args }}", "{{y}}", "{{", "}}", "$(", "$((", "))", "$'", "<<E", "<<-'E'", "<<<", "\nE\n", "echo"]


@examples
@given(soup(*SHELL), DATA)
def test_placeholders(template, value):
    with refusing():
        command = Command(template, {"x"})
        assert command.names or command.render({"x": value}) == template
        assert "x" not in command.names or shlex.quote(as_text(value)) in command.render({"x": value})


@examples
@given(DATA)
def test_a_placeholders_value_is_one_word(value):
    assert shlex.split(Command("a {{x}} --b={{x}}", {"x"}).render({"x": value}))[1:] == [
        as_text(value),
        f"--b={as_text(value)}",
    ]


IN_SUITES = soup("{{a}}", "{{b}}", "{{a * 2}}", "{{a/b}}", "{{b - 1e999}}", "{{date:%Y}}", "{{date:%", "{{", "}}", "a")


@examples
@given(IN_SUITES, IN_SUITES | DATA, IN_SUITES | DATA, st.sampled_from(["name", "setupCommand", "password"]))
def test_suite_placeholders(text, a, b, key):
    scope = Scope({"entry": Node("e"), "a": Node.of(a), "b": Node.of(b)}, datetime.date(2024, 2, 29))
    with refusing():
        filled = scope.fill(Node(text), key).plain()
        assert "{{" in text or filled == text
    with refusing():
        scope.for_command(Node(text), ())


@examples
@given(soup("1", "0", "90", ".5", "1e3", "1e999", "0x1f", "1_0", "s", "ms", "h", "weeks", "gb", "Mi", "all") | DATA)
def test_durations_sizes_and_counts(raw):
    for parse in (values.in_seconds, values._megabytes, values._gpu_list, values._node_count):
        try:
            found = parse(raw)
        except ValueError as error:
            assert str(error).startswith(("expected", "a GPU"))
        else:
            assert found == "all" or isinstance(found, list) or 0 < found < math.inf


@examples
@given(st.integers(0, 99), st.integers(0, 59), st.integers(1, 59), st.sampled_from(["{}h{}m{}s", "{} H {} min {} s"]))
def test_a_duration_is_the_sum_of_its_parts(hours, minutes, seconds, form):
    assert values.in_seconds(form.format(hours, minutes, seconds)) == 3600 * hours + 60 * minutes + seconds


YAML = ["a:", "- ", "\n", "\n  ", "&x", "*x", "<<:", "? ", "|", ">-", "---", "...", "%YAML 1.1", "%TAG", "!!float"]
YAML += ["!!str", "!!int", "1", "1e5", "0x1", "9" * 400, '"\\ud83d"', '"\\U7fffffff"', '"a"', "{", "}", "//", "/*"]


@examples
@given(soup(*YAML) | damaged('{"a": [1, {"b": "c"}], // d\n "e": null}', st.sampled_from(ODD + YAML)))
def test_documents(text):
    try:
        document.parse(text, "file").plain()
    except InputError as error:
        assert str(error).startswith("file:")


@examples
@given(st.dictionaries(TEXT, DATA, max_size=3), st.sampled_from([None, 2, "\t"]), st.booleans())
def test_what_json_and_yaml_write_is_read_back(data, indent, escaped):
    assert document.parse(json.dumps(data, indent=indent, ensure_ascii=escaped), "file").plain() == data
    written = yaml.safe_dump({"all": list(map(str, data.values()))}, default_style="'", allow_unicode=not escaped)
    assert document.parse(written, "file").plain() == yaml.safe_load(written)


FIELDS = st.sampled_from(["step", "rank", "values", "metrics", "dimensions", "type", "value", "sequence", "note", "a"])
ODDITIES = st.sampled_from(["FINAL", "PERIODICAL", "1", "[" * 5000, '{"a": 1}', 10**400, math.nan, "\udc80"])
RECORDS = st.dictionaries(FIELDS, ODDITIES | DATA | st.dictionaries(FIELDS, ODDITIES | SCALARS), max_size=4)
PREFIXED = st.builds(
    str.format, st.sampled_from(["trialyard: {}", "NNISDK_MEb'{}'", "ME000000{}", "{}"]), RECORDS.map(json.dumps)
)
SOURCES = [{"regex": r"a(?:=(\S+))?(?: at (?P<step>\S+))?", "step": "step"}, {"jsonl": "-", "step": "step"}]


@examples
@given(text=PREFIXED | soup("trialyard:", '{"a":', '{"step":', "nan", "1", "}", "a=", " at ", "NNISDK_MEb'"))
def test_report_lines(tmp_path, text):
    events, line = [], text.encode(errors="surrogateescape") + b"\n"
    reports = Reports("a.1", str(tmp_path), str(tmp_path), SOURCES, events.append)
    (tmp_path / ".nni").mkdir(exist_ok=True)
    for name in ("reports", ".nni/metrics"):
        (tmp_path / name).write_bytes(line)
    reports.read_output(line)
    reports.read_files(to_end=True)
    for event in decode(encode(events)):
        if "values" in event:  # as the store can take it
            assert type(event["rank"]) is int and abs(event["rank"]) < 2**63
            assert event["step"] is None or abs(event["step"]) <= 2**53
            assert all(isinstance(value, float | str) for value in event["values"].values())
            json.dumps(event["values"], ensure_ascii=False).encode()


NOISE = st.binary(max_size=4) | st.sampled_from([b"\n", b"-", b"[]\n", b"1\n", b"{}\n", b".5", b"[" * 5000])


@examples
@given(damaged(frame({"call": "read"}, b"body") * 2, NOISE))
def test_frames(wire):
    stream = io.BytesIO(wire)
    frames = Frames(lambda: stream.read(7))
    with pytest.raises(EOFError):
        for _ in range(len(wire) + 1):
            header, body = frames.next()
            assert header["size"] == len(body)


@examples
@given(damaged(encode([{"n": 1, "type": "ready"}] * 2), NOISE))
def test_mailbox_lines(lines):
    assert all(isinstance(message, dict) for message in decode(lines))


EVENTS = Path(__file__).parents[1].joinpath("runner/events/tensorflow.tfevents").read_bytes()
SOUND = [record for record in tfevents.records(io.BytesIO(EVENTS), len(EVENTS)) if record]


@examples
@given(damaged(EVENTS, NOISE), st.sampled_from(SOUND).flatmap(lambda record: damaged(record, NOISE)))
def test_tensorboard_files(file, record):
    with contextlib.suppress(tfevents.Damaged):
        assert all(found is None or found in SOUND for found in tfevents.records(io.BytesIO(file), len(file)))
    with contextlib.suppress(ValueError):
        assert all(isinstance(point.value, float | str | None) for point in tfevents.points(record))


CELLS = soup("=", "+", "-", "@", ";=1+1", "1", "a", "\uff1d") | DATA


@examples
@given(CELLS.map(as_text), CELLS | st.floats())
def test_no_cell_or_header_is_a_formula(header, value):
    [first], [cell] = csv.reader(io.StringIO(to_csv([header], [{header: value}]), newline=""))
    assert cell.replace("'", "") == ("" if value is None else as_text(value).replace("'", ""))
    for piece in [*first.split(";"), *cell.split(";")]:  # as a spreadsheet does where the comma is the decimal mark
        if piece.strip()[:1] in ("=", "+", "-", "@", "\uff1d"):
            assert math.isfinite(value) and float(piece) == value


@pytest.mark.parametrize("start", ["", "{{", "{{a", "{{date:", "{", "["])
def test_a_long_run_of_blanks_hangs_no_parser(start):
    text = f"{start}{' ' * 50_000}!"
    assert Command(text, {"a"}).render({}) == text
    assert Scope({}, datetime.date(2024, 2, 29)).fill(Node(text)).value == text
    with refusing():
        document.parse(text, "file")


def test_spellings_that_nni_takes():
    assert [values.in_seconds("1e3s"), values.in_seconds("+1h"), values._megabytes("1e3mb")] == [1000, 3600, 1000]
    assert document.parse("a: [1]\na: [1]", "file").plain() == {"a": [1]}


def test_noise_on_a_stream_is_named():
    said = iter([b"\ntrialyard-relay-starts\n", b"agent started\n"])
    pipe = SimpleNamespace(read=lambda _: next(said), write=len, close=list)
    with pytest.raises(ServiceError, match="another program writes into the connection: 'agent started'"):
        StreamChannel(pipe, "base", "experiment")
