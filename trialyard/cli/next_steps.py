"""What `best` and `run` end with: how far to trust the winner, its gain, its checkpoint, and how to run it again."""

from trialyard.analysis import means
from trialyard.analysis.appraisal.findings import Appraisal
from trialyard.analysis.next_steps.facts import NextSteps
from trialyard.analysis.next_steps.gain import Gain, Verdict
from trialyard.analysis.next_steps.rerun import Rerun
from trialyard.cli import text
from trialyard.errors import listed
from trialyard.spec.records import State, Trial
from trialyard.spec.search import DEFAULTS, SearchSpec


def described(search: SearchSpec, best: Trial, steps: NextSteps, name: str) -> str:
    """Begins with an empty line, unless there is nothing to say. `name` is the experiment as a command takes it."""
    lines = _appraisal(steps.appraisal, name)
    # For the winner of a race, the race's verdict says what was gained.
    lines += [_gain(search, best, steps.gain)] if steps.gain and best.confirms is None else []
    if steps.checkpoints:
        more = f" (it saved {len(steps.checkpoints) - 1} more)" if len(steps.checkpoints) > 1 else ""
        lines.append(f"Checkpoint of trial {best.sequence}{more}: {steps.checkpoints[0]}")
    if steps.rerun:
        lines += _rerun(best, steps.rerun)
    # A tab steers no terminal, and the command would not be the same without it.
    return "\t".join(map(text.inert, "".join(f"\n{line}" for line in lines).split("\t")))


def _appraisal(appraisal: Appraisal, name: str) -> list[str]:
    lines = []
    if luck := appraisal.luck:
        purpose = "To find out which is best" if luck.rivals else "To measure it on fresh seeds"
        lines.append(f"{luck.text} {purpose}: trialyard confirm {name}")
    if command := appraisal.command_to_widen(name):
        *others, last = (edge.text for edge in appraisal.edges)
        lines += [*others, f"{last} To search there too:", f"  {command}"]
    return lines


def _gain(search: SearchSpec, best: Trial, gain: Gain) -> str:
    names = {DEFAULTS: "the defaults", None: "the first starting point"}
    baseline, metric = gain.baseline, search.objective[0].metric
    start = f"Gain over {names.get(gain.name, repr(gain.name))} (trial {baseline.sequence}):"
    if gain.verdict is Verdict.IS_BEST:
        return f"{start} none. No other setting did better."
    if gain.verdict is Verdict.NO_RESULT:
        why = "is excluded" if baseline.excluded else f"has no result ({baseline.state})"
        return f"{start} unknown, as that trial {why}."
    if gain.verdict is Verdict.CUT_SHORT:
        how = "was stopped early" if baseline.state is State.EARLY_STOPPED else "ran out of time"
        return f"{start} unknown, as that trial {how}, at {metric}={means.described(baseline)}."
    assert gain.absolute is not None
    line = f"{start} {metric} {means.described(baseline)} -> {means.described(best)}"
    if gain.absolute == 0:
        return f"{line}, which is no gain."
    share = "" if gain.relative is None else f" ({100 * abs(gain.relative):.3g}%)"
    if gain.absolute < 0:
        return f"{line}, worse by {-gain.absolute:.3g}{share}. That trial breaks a metric constraint, or lacks repeats."
    line = f"{line}, better by {gain.absolute:.3g}{share}."
    if gain.is_within_noise:
        return f"{line} That is within the noise{' of the repeats' * bool(best.repeats)}."
    if gain.expected is not None and f"{gain.expected:.2g}" != f"{gain.absolute:.2g}":
        return f"{line} Without its luck, expect a gain of about {gain.expected:.2g}."
    return line


def _rerun(best: Trial, rerun: Rerun) -> list[str]:
    lines = ["The code has changed since that trial ran, so its result may now differ."] * (rerun.is_same_code is False)
    which = f" (repeat {rerun.repeat} of its setting)" if best.repeats else ""
    needed = [name if source == f"env.{name}" else f"{name} (for {source})" for name, source in rerun.secrets.items()]
    first = f", export {listed(needed)}, and then" if needed else ""
    return [*lines, f"To run trial {best.sequence}{which} again{first}:", f"  {rerun.command}"]
