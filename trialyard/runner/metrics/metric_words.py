"""The words that metrics' names are made of. `direction` has the rules that read them.

Each is a pattern for whole words of a name in lower case, with spaces in place of its punctuation and "at" for "@".
"""

# Terms: what a metric measures.

_THINGS = (
    "samples|examples|images|imgs?|frames|tokens|toks?|words|items|rows|batches|steps|it|iters|queries|reqs?|requests"
    "|bytes|[kmgt]i?b|[kmgtp]flop"
)
RATE = (
    "throughput|goodput|bandwidth|(bus|alg)?bw|[kmgtp]?flops|[it]?ops|[qrtfsw]ps|[gm]bps|mfu|speedup|rtfx|efficiency"
    f"|({_THINGS})( per [a-z]+)*( per)? (s|sec|second)"
)
# Anything else in a unit of time, which may also be the unit of an error, as in rmse_m_per_s.
PER_TIME = r"\w+( per \w+)* per (m?s|sec|second|min|minute|hour)"
TIME = (
    r"(time|steps|epochs|iterations) to (\d+ )*(accuracy|acc|target|convergence|solution|train|first token)"
    "|(step|run|wall)?times?|latency|lat|duration|elapsed|overhead|[mun]s|secs?|seconds|^s( per)? (it|iter|step)"
    "|ttft|tpot|rtf|real time factor"
)
_USED_AS_LOSS = "dice|[gdc]?iou|jaccard|(ms )?ssim|f1|reward|correlation|cosine similarity|log ?likelihood"
LOSS = f"loss ({_USED_AS_LOSS})|(val|train|test|total|m?log)?loss(es)?|m?errors?|errs?"
ERROR = (
    # Classification and likelihood.
    "cost|regret|(cross ?entropy|xent(ropy)?)( lambda)?|b?ce|nll|nloglik|neg(ative)? (log ?likelihood|elbo)|hinge"
    "|brier|ece|eer|fpr|fnr|false (positive|negative|alarm)s?|misclassification|(miss|failure) rate|deviance|[ab]ic"
    "|kld|(kl|js) div(ergence)?|kldivergence|kullback leibler|davies bouldin|inertia"
    # Regression and forecasting.
    "|n?r?msl?e|rmspe|rmsse|rmsd|sse|mae|medae|[sw]?mape|wape|mase|mphe|huber|pinball|log ?cosh|crps"
    "|min ?[af]de"
    # Language and speech.
    "|perplexity|ppl|bp[bcd]|bits per (byte|char|character|dim)|[wctd]er|mcd"
    # Images and generation.
    r"|s?fid(\d+k)?|kid|fvd|fad|lpips|niqe|brisque|epe|mpjpe|abs rel|hd95"
    "|(edit|levenshtein|hausdorff|chamfer|frechet( [a-z]+)?) distance|hausdorff|chamfer|frechet"
)
_SCORER = "log loss|brier( score)?|(root )?(mean|median|max) ([a-z]+ )*(error|deviance|loss)|max error|r?msl?e|mae|mape"
QUALITY = (
    # Scores that are built on an error: scikit-learn's, and the skill of a forecast.
    rf"neg(ative)? ({_SCORER})|d2 [a-z ]+ score|(\w+ )?skill score"
    # Classification.
    "|accuracy|accuracies|acc|(roc|pr)?auc(pr)?|auroc|aupro?c?|f[12]|f0 ?5|f ?(beta|score|measure)|f1score|precision"
    "|recall|specificity|tpr|tnr|true (positive|negative)s?|(positive|negative) predictive value|mcc|matthews"
    "|kappa|qwk|concordance|c ?index|log ?likelihood|loglik|elbo|(oob|combined) score"
    # Regression, clustering and ranking.
    "|r2|r ?squared|explained variance|pearsonr?|spearmanr?|kendall|correlation|corrcoef|[ps]r?cc|plcc"
    "|cosine similarity|silhouette|calinski harabasz|adjusted rand|mutual info|nmi|ari|v measure"
    r"|(homogeneity|completeness|mallows) score|n?dcg|mrr|reciprocal rank|hit (rate|ratio)|(pass|hits?|hr) at (k|\d+)"
    # Detection, segmentation and images.
    "|m?ap|m?io ?u|dice|dsc|jaccard|panoptic quality|mota|hota|idf1|pck|psnr|(ms )?ssim|vmaf|(clip|inception) ?score"
    r"|(r|m?ar) at (k|\d+)"
    # Language and speech.
    "|(sacre)?bleu|bleurt|rouge(l|lsum)?|meteor|chrf|comet|cider|bert ?score|exact match|em|pesq|e?stoi"
    "|(si)?s[dn]ri?|mos"
    # Reinforcement learning and trading.
    "|rewards?|rew|returns?|(success|win|pass) rate|winrate|(sharpe|sortino)( ratio)?"
)
# These count only in a name that has none of the terms above: mem_bw is a rate, and mAP_s is no time.
WEAK_TIME = "(?<=. )s$"
WEAK_RATE = "speed(?! (inference|preprocess|postprocess))"  # YOLO reports those three in milliseconds
MEMORY = "memory|mem|vram"
# These count only with nothing but qualifiers beside them: val_score is a quality, but docking_score is not.
BARE_ERROR = "l[12]|kl|mean rank"
BARE_QUALITY = r"scores?|sensitivity|top ?[15]|rank ?1|p at (k|\d+)|m?ar|ap[sml]|pq|corr|d2"
# These hold a term, but are none.
NO_TERM = (
    r"time series|real time(?! factor)|low latency|ms (marco|coco)|(mixed|half|single|double|full|[a-z]+16) precision"
    "|(depth|heat|flow|feature|hash) map|grad acc\\d*|ms(?= ssim)"
)

# Qualifiers: where and how it was measured.

QUALIFIER = (
    r"train|training|val|valid|validation|eval|test|dev|cv|best|final|last|total|overall|epoch|step|batch|metrics?"
    r"|mean|avg|average|median|min|max|macro|micro|weighted|bbox|segm|cpu|gpu|inference|forward|backward"
    r"|(p|fp|bf|bs|top|fold)?\d\w*|[smlbh]|hours|minutes|[kmg]i?b|bytes|pct|percent|usd"
)

# Doubts: words that make a name say something other than its term does.

# Anywhere in a name. It tells how a run was set up or how much it varied, or its term is turned around.
ALWAYS_DOUBTFUL = (
    "std|stdev|stddev|stderr|sem(?! seg)|variance|limit|budget|timestamp|num|count|free|available|remaining|dropped"
    "|saved|savings?|improvement|neg|negative|negated|minus|plus|usd per|dollars per"
)
DOUBTFUL_PHRASES = (
    "((?<!cold )start|(?<!to )end|on|over|x real) time|peak [tg]?flops|return code|(loss|ce|time|latency) score"
    "|(memory|mem) (util|utilization|capacity)"
    "|(bandwidth|bw) (usage|used)|(error|loss) (detection|correction|coverage)( rate)?$|(loss|cost) coef(ficient)?"
    "|max sensitivity|mae top ?1|top ?1 ce|(for|on|over) cost|factor inv"
    # Times that are better when they are longer.
    "|(survival|episode|watch|viewing|dwell|play|engagement|life|battery|flight) (time|duration)|survived|alive"
    "|(to|between) (failures?|collision)|time in range"
)
# After any term, as in throughput_drop and loss_recovered.
DOUBTFUL_AFTER = (
    "drop|gap|diff|difference|delta|change|gain|reduction|decrease|increase|degradation|deficit|penalty|var|spread"
    "|thresh|threshold|tolerance|target$|recovered|avoided|caught|detected|fixed$|faster|effectiveness"
    "|attainment|compliance|slo|sla"
)
# After an error or a quality, as in loss_weight. They do no harm to time_to_load_weights.
DOUBTFUL_AFTER_RESULT = "weights?|scale|lambda|decay|ratio|range|rank|grad|distance|leakage|miss|probe|rejected"
# Before an error or a quality. They do no harm to inverse_fft_time.
DOUBTFUL_BEFORE_RESULT = "inverse|inv|reciprocal|delta|diff|drop|gap|change|reduction|decrease|increase|distance"
# Beside a quality: less of it is wanted, or it is not the quality at all.
DOUBTFUL_QUALITY = (
    "attack|jailbreak|backdoor|mia|adversary|discriminator|c2st|forget|forgetting|self(?= bleu)|spurious|residual"
    "|missed|cross(?= correlation)|l[12]$|iterations"
)
# In an objective, these words have other uses too, so only qualifiers may follow: time_on_site is no run time.
EVERYDAY = "times?|duration|errors|cost|returns?|bandwidth|[mun]s|secs?|lat"
# In an objective, these times may be ones to lengthen.
MAYBE_LONGER = "(hold|balance|lead|retention|coherence|session) time"
# A benchmark means a rate by these. An objective may mean what a model costs to run, or a ranked probability score.
RATE_ONLY_IN_BENCHMARKS = "[kmg]?flops|ops|rps|speed|bandwidth(?= [kmg]i?b$)"
