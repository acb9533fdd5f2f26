"""The words that options' names are made of. `selection` has the rules that read them.

Each is a pattern for whole words of a name in lower case, with spaces in place of its punctuation.
"""

import re


def has(pattern: str, words: str) -> bool:
    return bool(re.search(rf"\b({pattern})\b", words))


SEED = r"^(\w+ )?((random|manual|rand|rng|global|torch) ?)?seed$|random state$"
SEED_OF_DATA = "data|dataset|split|eval|test|val"  # With another split, the repeats would measure something else.

HEADS = "n?heads?$"
_TIME_STEPS = "epochs?|nepochs?|steps?|iters?|iterations?|niters?|rounds?|episodes?|timesteps|updates|batches"

LOGGING = "Logging and saving"

# What stays as it is, and the heading under which the user is told. The first that matches counts.
FIXED = {
    "Paths and names": (
        "paths?|dirs?|directory|folder|files?|filename|root|url|uri|out|output(?! (dim|size|dropout))|prefix|suffix"
        "|(run|exp|experiment|job|project) ?(name|id)|tags?|id|project|config|cfg|checkpoints?|ckpt|resume|load|restore"
        "|(out|log|data|save|work)(dir|path|file)|cache|hub|token|key|pretrained"
    ),
    LOGGING: (
        "log(?! (std|sigma))|logs|logger|logging|loglevel|verbose|verbosity|quiet|silent|print"
        "|progress|tqdm|display|show"
        "|plots?|visuali[sz]e|render|report|summary|wandb|mlflow|comet|neptune|tensorboard|tb|track"
        "|profiler?|save|export"
        "|dump|keep|interval|every|freq|frequency|format|json|csv|color|callbacks?|monitor|video|extras|hydra"
    ),
    "Devices and workers": (
        "devices?|cuda|gpus?|ngpus?|cpus?|tpus?|mps|xpu|accel|accelerator|workers?|threads?|jobs|procs|processes|nodes?"
        "|rank(?<!lora rank)|world size|distributed|dist|ddp|dp|fsdp|deepspeed|strategy|backend"
        "|parallel|port|host|server|db"
        "|pin|prefetch|memory|mem|amp|b?fp?16|tf32|half|dtype|precision|compile|jit|cudnn|benchmark|deterministic"
        "|checkpointing|channels last|accum|accumulate|accumulation|fused|foreach"
    ),
    "What the script does": (
        "dry|debug|dev|smoke|quick|fast|demo|dummy|fake|mock|skip|only|do|[a-z]*mode|stage|phase|command|action|version|force"
        "|overwrite|delete|remove|rm|clean|clear|reset|purge|wipe|upload|push|publish|send|notify|download|offline|yes"
        "|interactive|predict|inference|evaluate|validate|crash|fail|experiment|tune|sweep|trials?|^train$"
    ),
    "The length of training": (
        rf"(?<!warmup )(?<!warm up )({_TIME_STEPS})(?! size)|patience|early stop(ping)?|tol"
        "|tolerance|timeout|time|sleep"
        "|delay|seconds|minutes|hours|duration|budget|limit|runs|repeats|repetitions|reps|seeds"
    ),
    "The data and how it is scored": (
        r"^(\w+ )?data$|dataset|task|env|lang|language|split|subset|folds?|kfold|cv"
        "|holdout|eval|evaluation|test|testing|val|valid|validation|metrics?|scoring|target|objective|thresh(old)?"
        "|top ?k|classes|labels?(?! smoothing)|vocab|(n ?|num )?(samples|examples|rows|points)|^n$"
        "|(n|num|in|out) ?(features|channels|chans)"
        "|(in|input|output|data|train|image|img|crop) ?(dim|size|frac|fraction)"
        "|resolution|seq|sequence|length|len|block size|bptt|context|horizon|(?<!weight )(?<!aug )noise|^size$"
        "|seed|mean|std"
    ),
    "The model's sizes have to fit them": f"{HEADS}|groups|kernel size|patch size|stride|padding|tie|tied",
}

# In the help of a flag or a choice, these show that it is no hyperparameter, whatever its name.
FIXED_IN_HELP = (
    "delete[sd]?|removes?|overwrites?|uploads?|push(es)?|sends?|prints?|logs?|logging|saves?|saving"
    "|writes?|plots?|shows?"
    "|exit|quit|debug(ging)?|skips?|only|dry|quick(ly)?|smoke|subset|gpus?|cuda|cpu|devices?|dataset|verbose|deprecated"
)

# In the help of a number that is not known by name, these show the same.
FIXED_IN_HELP_OF_NUMBER = "top ?k|images?|classes|dataset|seconds|workers|threads|gpus?|how often|times to"

# A choice that has one of these needs a device that the default does not.
DEVICE_IN_CHOICE = "gpu|cuda|tpu|mps"

# With another value of these, a loss measures something else, so that trials could not be compared by it.
PART_OF_LOSS = "loss|criterion|smoothing|kl|focal|margin|temperature|reduction|class weights?|pos weight|^beta$|aux"

# The hyperparameters that are known by name.
LEARNING_RATE = (
    "(?<!min )(?<!end )(?<!final )(?<!warmup )(b?lr|learning ?rate|learn rate|eta0?)( (init|base|max|[gd]))?$"
)
WEIGHT_DECAY = "weight ?decay|wd|wdecay|l2|l2reg"
DROPOUT = r"dropout\d*|drop|pdrop|droprate|dropout prob|drop path"
MOMENTUM = "(?<!bn )momentum"
BATCH_SIZE = "batch ?size|batch$|bs|bsz|^b$"
WIDTH = (
    r"(hidden|n?hid|units|filters)\d*|(fc|lin|dense)\d+|width|neurons|dim|d model|embd|embed|embedding|emsize|channels"
    "|lora r|lora rank"
)
DEPTH = "n?layers?|depth|blocks"
WARMUP = "warmup( (steps|iters|epochs|ratio|proportion))?$"
PENALTY = "^c$|alpha|lambda|lam|l1|reg|regulari[sz]ation|penalty|gamma"
LEAF_SIZE = "min (samples|child|data in)"
COUNT = f"estimators|trees|leaves|neighbou?rs|components|{LEAF_SIZE}"
METHOD = "optimizer|optimiser|optim|opt|activation|act|nonlinearity|scheduler|schedule|sched|kernel|norm|solver"
