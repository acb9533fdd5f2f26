"""The words that options' names are made of. `selection` has the rules that read them.

Each is a pattern for whole words of a name in lower case, with spaces in place of its punctuation.
"""

SEED = r"^(\w+ )?((random|manual|rand|rng|global|torch) ?)?seed$|random state$"
SEED_OF_DATA = "data|dataset|split|eval|test|val"  # With another split, the repeats would measure something else.

_TIME_STEPS = "epochs?|nepochs?|steps?|iters?|iterations?|niters?|rounds?|episodes?|timesteps|updates|batches"

# What stays as it is, and the heading under which the user is told. The first that matches counts.
FIXED = {
    "Paths and names": (
        "paths?|dirs?|directory|folder|files?|filename|root|url|uri|out|output(?! (dim|size|dropout))|prefix|suffix"
        "|(run|exp|experiment|job|project) ?(name|id)|tags?|id|project|config|cfg|checkpoints?|ckpt|resume|load|restore"
        "|(out|log|data|save|work)(dir|path|file)|cache|hub|token|key"
    ),
    "Logging and saving": (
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
        "dry|debug|dev|smoke|quick|fast|demo|dummy|fake|mock|skip|only|do|mode|stage|phase|command|action|version|force"
        "|overwrite|delete|remove|rm|clean|clear|reset|purge|wipe|upload|push|publish|send|notify|download|offline|yes"
        "|interactive|predict|inference|evaluate|eval|evaluation|validate|test|testing|val|valid|validation|crash|fail"
        "|experiment|tune|sweep|trials?|^train$"
    ),
    "The length of training": (
        rf"(?<!warmup )(?<!warm up )({_TIME_STEPS})(?! size)|patience|early stop(ping)?|tol"
        "|tolerance|timeout|time|sleep"
        "|delay|seconds|minutes|hours|duration|budget|limit"
    ),
    "The data and how it is scored": (
        r"^(\w+ )?data$|dataset|task|env|lang|language|(?<!samples )split|subset|folds?|kfold|cv"
        "|holdout|metrics?|scoring|target"
        "|top ?k|classes|labels?(?! smoothing)|vocab|(?<!min )(n ?|num )?(samples|examples|rows|points)|^n$"
        "|(n|num|in|out) ?(features|channels|chans)"
        "|(in|input|output|data|train|image|img|crop) ?(dim|size|frac|fraction)"
        "|resolution|seq|sequence|length|len|block size|bptt|context|horizon|(?<!weight )(?<!aug )noise|^size$"
        "|kernel size|stride|padding|seed|mean|std"
    ),
}

# In the help of a flag or a choice, these show that it is no hyperparameter, whatever its name.
FIXED_IN_HELP = (
    "delete[sd]?|removes?|overwrites?|uploads?|push(es)?|sends?|prints?|logs?|logging|saves?|saving"
    "|writes?|plots?|shows?"
    "|exit|quit|debug(ging)?|skips?|only|dry|quick(ly)?|smoke|subset|gpus?|cuda|cpu|devices?|dataset|verbose|deprecated"
)

# With another value of these, a loss measures something else, so that trials could not be compared by it.
PART_OF_LOSS = "loss|criterion|smoothing|kl|focal|margin|temperature|reduction|class weights?|pos weight|^beta$|aux"

# The hyperparameters that are known by name.
LEARNING_RATE = r"(?<!min )(?<!end )(?<!final )(?<!warmup )(lr|learning ?rate|learn rate|eta0?)( (init|[gd]))?$"
WEIGHT_DECAY = "weight ?decay|wd|wdecay|l2|l2reg"
DROPOUT = "dropout|drop|pdrop|droprate|dropout prob|drop path"
MOMENTUM = "(?<!bn )momentum"
BATCH_SIZE = "batch ?size|batch$|bs|bsz|^b$"
WIDTH = "hidden|nhid|hid|width|units|neurons|dim|d model|embd|embed|embedding|emsize|filters|channels|lora r|lora rank"
DEPTH = "n?layers?|depth|blocks"
WARMUP = "warmup( (steps|iters|epochs|ratio|proportion))?$"
PENALTY = "^c$|alpha|lambda|lam|l1|reg|regulari[sz]ation|penalty|gamma"
COUNT = "estimators|trees|leaves|neighbou?rs|components|min samples|min child"
METHOD = "optimizer|optimiser|optim|opt|activation|act|nonlinearity|scheduler|schedule|sched|kernel|norm|solver"
