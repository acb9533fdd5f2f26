"""Finds the saved models among a trial's files."""

import contextlib
import json
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

_MODEL_FILE = re.compile(r".+\.(pth?|ckpt|safetensors|keras|h5|onnx|joblib|skops|ubj|cbm|gguf|pdparams|pth\.tar)")
# Files of these kinds hold all sorts of things, so they count first only under a name that suggests a model.
_ANY_OBJECT = re.compile(r".+\.(pkl|pickle|hdf5|msgpack)")
_NAMED_AS_MODEL = re.compile(r".*(model|weights|checkpoint|ckpt|best).*\.(pkl|pickle|hdf5|msgpack|npz|bin)")
_BOOSTER = re.compile(r"(.*[_-])?(model|booster)\.(json|txt|xgb|bst)")
_NOT_THE_MODEL = re.compile(r"(optimizer|optim|scheduler|scaler|rng_state|training_args|tokenizer|vocab)\b")
_MODEL_FOLDER = re.compile(r"(checkpoint|ckpt)[-_]\d+|.+\.ckpt")
# A folder that has one of these is loaded as a whole.
_OF_A_MODEL_FOLDER = {"saved_model.pb", "adapter_config.json", "MLmodel"}
_PRETRAINED_WEIGHTS = re.compile(r"(model.*\.safetensors|pytorch_model.*\.bin)")


def checkpoints_in(folders: Iterable[Path], has_true_times: bool) -> list[Path]:
    """The likeliest first: one that is called the best, and else the newest.

    Files that were fetched from a worker have the time of that, so only their names can tell which is the newest.
    """
    found = {path: str(path.relative_to(folder)).lower() for folder in folders for path in _candidates(folder)}
    chosen = set(map(_best_by_trainer, {path.parent for path in found}))

    def likeliness(path: Path) -> tuple[object, ...]:
        name = found[path]
        is_doubtful = bool(_ANY_OBJECT.fullmatch(name) and not _NAMED_AS_MODEL.fullmatch(name))
        is_best = path in chosen or bool(re.search(r"(?<![a-z])best|best(?![a-z])", name))
        newness = _written_at(path) if has_true_times else bool(re.search("last|final", name))
        in_order = [int(part) if at % 2 else part for at, part in enumerate(re.split(r"([0-9]+)", name))]
        return not is_doubtful, is_best, newness, in_order

    return sorted(found, key=likeliness, reverse=True)


def _candidates(top: Path) -> Iterator[Path]:
    for folder, folders, files in os.walk(top):
        here = Path(folder)
        is_pretrained = "config.json" in files and any(map(_PRETRAINED_WEIGHTS.fullmatch, files))
        if is_pretrained or _OF_A_MODEL_FOLDER.intersection(files):
            yield here
        elif _MODEL_FOLDER.fullmatch(here.name) and (files or folders):
            folders.clear()
            yield here
        else:
            yield from (here / name for name in files if _is_model(name.lower()) and (here / name).exists())


def _is_model(name: str) -> bool:
    kinds = (_MODEL_FILE, _ANY_OBJECT, _NAMED_AS_MODEL, _BOOSTER)
    return any(kind.fullmatch(name) for kind in kinds) and not _NOT_THE_MODEL.match(name)


def _best_by_trainer(folder: Path) -> Path | None:
    """The checkpoint in a folder that Hugging Face's Trainer has judged best. The last one that it saved names it."""
    steps = [int(step) for path in folder.glob("checkpoint-*") if (step := path.name.partition("-")[2]).isdecimal()]
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
        state = json.loads((folder / f"checkpoint-{max(steps)}" / "trainer_state.json").read_bytes())
        return folder / Path(state["best_model_checkpoint"]).name
    return None


def _written_at(path: Path) -> float:
    """A folder's own time changes when its files are moved, and theirs does not."""
    with contextlib.suppress(OSError, ValueError):
        files = [inner for inner in path.iterdir() if inner.is_file()] if path.is_dir() else []
        return max(one.stat().st_mtime for one in files or [path])
    return 0.0
