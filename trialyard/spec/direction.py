"""Whether more of a metric is better, by the words in its name. Objectives and `compare` share this table.

No answer is better than a wrong one: a name whose words conflict, or that the field uses both ways, has no direction.
Each entry is a pattern for whole words of a name in lower case, with spaces in place of its punctuation.
"""

import re
from collections.abc import Mapping
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Literal

Better = Literal["lower", "higher"]

_RATE = (
    "throughput|goodput|bandwidth|(bus|alg)?bw|[kmgtp]?flops|[it]?ops|[qrtfsw]ps|[gm]bps|mfu|speed(up)?|rtfx"
    "|per (m?s|sec|second|min|minute|hour)"
    "|(samples|examples|images|imgs?|tokens|toks?|items|steps|it|reqs?|requests|[kmgt]i?b|[kmgtp]flop) (s|sec)"
)
_TIME = (
    "(step|run|wall)?times?|latency|lat|duration|elapsed|overhead|[mun]s|secs?|seconds|(?<=. )s$|^s (it|step)"
    "|ttft|tpot|rtf"
)
_ERROR = (
    # Classification and likelihood.
    "loss(es)?|m?logloss|m?errors?|errs?|cost|regret|(cross ?entropy|xent(ropy)?)( lambda)?|b?ce|nll|nloglik|hinge"
    "|brier|ece|eer|fpr|fnr|false (positive|negative|alarm)s?|misclassification|(miss|failure) rate|deviance|[ab]ic"
    "|kld|kl div(ergence)?|kldivergence|kullback leibler|davies bouldin|inertia"
    # Regression and forecasting.
    "|n?r?msl?e|rmspe|rmsse|mae|medae|[sw]?mape|mase|mphe|huber|pinball|log ?cosh|crps"
    # Language and speech.
    "|perplexity|ppl|bp[bcd]|bits per (byte|char|character|dim)|[wctd]er|mcd|(edit|levenshtein) distance"
    # Images and generation.
    "|s?fid(\\d+k)?|kid|fvd|fad|lpips|niqe|brisque|epe|mpjpe|abs rel|hd95|hausdorff|chamfer|frechet"
)
_QUALITY = (
    # Classification.
    "accuracy|accuracies|acc|(roc|pr)?auc(pr)?|auroc|aupro?c?|f[12]|f ?(beta|score|measure)|f1score|precision|recall"
    "|sensitivity|specificity|tpr|tnr|true (positive|negative)s?|(positive|negative) predictive value|mcc|matthews"
    "|kappa|qwk|concordance|c ?index|log ?likelihood|loglik"
    # Regression, clustering and ranking.
    "|r2|r ?squared|explained variance|pearsonr?|spearmanr?|kendall|correlation|corrcoef|cosine similarity|silhouette"
    "|calinski harabasz|adjusted rand|mutual info|nmi|ari|v measure|n?dcg|mrr|reciprocal rank|hit (rate|ratio)"
    # Detection, segmentation and images.
    "|m?ap|m?io ?u|dice|jaccard|panoptic quality|mota|hota|idf1|pck|psnr|(ms )?ssim|vmaf|clipscore"
    # Language and speech.
    "|(sacre)?bleu|bleurt|rouge(l|lsum)?|meteor|chrf|comet|cider|bertscore|exact match|em|pesq|e?stoi|(si)?s[dn]ri?|mos"
    # Reinforcement learning.
    "|rewards?|rew|returns?(?=( (mean|avg|average|median|min|max|eval|test|train))*$)|(success|win|pass) rate|winrate"
)
_NUMBERED = r"({})\d*"  # such as acc1, map50 and rouge2
_SPLIT = r"((train|training|val|valid|validation|eval|test|dev|cv|best|mean|\d+) )*"
_AMOUNT = r"( ([mun]?s|p?[0-9]+|avg|mean|median|min|max))*"
_LOSS_KINDS = "dice|[gdc]?iou|jaccard|(ms )?ssim|f1|reward|correlation|cosine similarity|log ?likelihood"
_SCORER = "log loss|brier( score)?|(root )?(mean|median|max) ([a-z]+ )*(error|deviance|loss)|max error|r?msl?e|mae|mape"

# Names that are read as a whole, although their words conflict or say nothing. The first that matches wins.
_IDIOMS: list[tuple[str, Better]] = [
    (rf"^{_SPLIT}neg(ative)? ({_SCORER})$", "higher"),  # scikit-learn's scorers
    (rf"^{_SPLIT}d2( [a-z ]+ score)?$", "higher"),
    (rf"^{_SPLIT}neg(ative)? log ?likelihood$", "lower"),
    (rf"^{_SPLIT}(l1|l2|mean rank)$", "lower"),
    (rf"^{_SPLIT}(pass|hits?|hr) at (k|\d+)$", "higher"),
    (rf"^{_SPLIT}(time|steps|epochs|iterations) to (\d+ )*(accuracy|acc|target|convergence|first token)", "lower"),
]
# A name with one of these says how a run was set up or how much it varied, or is good for some and bad for others.
_NEITHER = (
    "std|stdev|stddev|stderr|sem|(?<!explained )variance|limit|budget|timestamp|(start|end) time|peak [tg]?flops"
    "|num|count|loss scale|free|available|remaining|saved|savings?|improvement|return code|mixed precision"
    "|(?<!false )(?<!true )neg(ative)?(?! predictive)|minus|inverse|inv|negated|reciprocal(?! rank)"
    "|survival time|survived|alive|between|to failure|(episode|ep|watch|dwell|session|up|life) (time|duration)"
    "|attack|rejected|(memory|mem) (util|utilization|capacity)"
)
# These turn a quality or an error into something else, as in accuracy_drop. They do no harm to weight_update_time.
_DERIVED = (
    "drop|gap|diff|difference|delta|change|gain|reduction|decrease|increase|degradation|deficit|decay|penalty|var"
    "|(?<!hit )ratio|spread|range|weights?|scale|lambda(?<!entropy lambda)|thresh|threshold|tolerance|target|grad"
    "|(loss|cost) coef(ficient)?|(?<!reciprocal )rank|not|non|forgetting|to|distance(?<!edit distance)"
)
# A score is better when higher, unless it measures one of these.
_BAD_SCORE = "anomaly|outlier|risk|toxicity|bias|drift|hallucination|uncertainty|z|energy|leakage|difficulty"
# A benchmark reports these per second. An objective of this name may just as well be what a model costs to run.
_OPERATIONS = "[kmg]?flops|ops"


def by_glob(globs: Mapping[str, str], metric: str) -> str | None:
    """An exact name wins, and then the first glob that matches."""
    return globs.get(metric) or next((value for glob, value in globs.items() if fnmatchcase(metric, glob)), None)


def better(metric: str, globs: Mapping[str, str] | None = None) -> Better | None:
    """For a benchmark's metric. `globs` is a suite's `better`, which wins over the name."""
    if said := by_glob(globs or {}, metric):
        return "lower" if said == "lower" else "higher"
    return _by_name(metric)


def of_objective(metric: str) -> Better | None:
    """Refuses a few names that `better` takes, as a search's objective may be worked out from a metric."""
    if re.match(r"\s*(-|1\s*[-/_])", metric):  # such as -loss and 1-accuracy
        return None
    if _has(_OPERATIONS, metric) and not _has("per (s|sec|second)|throughput|latency|time", metric):
        return None
    return _by_name(metric)


def is_speed(metric: str) -> bool:
    return _has(f"{_RATE}|{_TIME}", metric)


def is_tail(metric: str) -> bool:
    """A figure that a few steps decide."""
    return _has("max|min|p?9[0-9]+", metric)


@lru_cache(4096)
def _by_name(metric: str) -> Better | None:
    name = _spaced(metric)
    if idiom := next((way for words, way in _IDIOMS if _has(words, name)), None):
        return idiom
    if _has(_NEITHER, name):
        return None
    # What follows "at" is a condition: latency_at_100_qps is a latency.
    measured = name.partition(" at ")[0]
    ways = _ways(measured) or _ways(name)
    return ways.pop() if len(ways) == 1 else None


def _ways(name: str) -> set[Better | None]:
    """What each kind of word in the name says. None stands for a word that casts doubt on the others."""
    name = re.sub(r"\b(time series|ms(?= ssim))\b", "", name).strip()
    name = re.sub(rf"\b(({_LOSS_KINDS}) loss|loss ({_LOSS_KINDS}))\b", "loss", name)
    name = re.sub(r"\b(hausdorff|chamfer|levenshtein|frechet( [a-z]+)?) distance\b", r"\1", name)
    # In cost_per_hour and throughput_per_cost, the part before "per" is what is measured.
    above, per, below = name.partition(" per ")
    if per and (ways := _ways(above)):
        return ways
    if per and not _has(_ERROR, name) and not _has(_RATE, f"per {below}"):
        return set()

    ways = set()
    if _has(_NUMBERED.format(_ERROR), name):
        ways.add("lower")
    if _has(_NUMBERED.format(_QUALITY), name):
        ways.add("higher")
    speed = _speed(name)
    if not ways and not speed and _has("scores?", name):
        ways.add(None if _has(f"{_BAD_SCORE}|memory|mem", name) else "higher")
    if ways and _has(_DERIVED, name):
        ways.add(None)
    if speed:
        ways.add(None if _has(f"({_DERIVED}|scores?)$", name) and not _has("(per|by) rank$", name) else speed)
    elif _has("memory|mem|vram", name):
        ways.add("lower")
    return ways


def _speed(name: str) -> Better | None:
    """Where a name has both a time and a rate, what it ends with is what it measures."""
    if _has(f"(time|latency|lat|duration|overhead|(?<!per )[mun]s){_AMOUNT}$", name):
        return "lower"
    if _has(f"efficiency$|{_RATE}", name):
        return "higher"
    if _has(_TIME, name):
        return "lower"
    return "higher" if _has("efficiency", name) else None


@lru_cache(4096)
def _has(words: str, metric: str) -> bool:
    return bool(re.search(rf"\b({words})\b", _spaced(metric)))


def _spaced(metric: str) -> str:
    """`valLoss`, `val/loss` and `Val-Loss` are all "val loss"."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z]\w)|(?<=[A-Z0-9])(?=[A-Z][a-z]{3})", " ", metric).lower()
    words = re.sub(r"/(?=(s|sec|second)\b)", " per ", words).replace("@", " at ").replace("²", "2").replace("^", "")
    return re.sub(r"[\W_]+", " ", words).strip()
