"""NNI's mutable config objects. Each takes its attributes from one of the spec's blocks, which also checks them."""

import copy
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self, get_args

from pydantic.alias_generators import to_camel

from trialyard.errors import did_you_mean
from trialyard.spec import document, platforms, v1
from trialyard.spec.base import Block
from trialyard.spec.build import Builder
from trialyard.spec.node import Node, fold
from trialyard.spec.search import Algorithm
from trialyard.spec.sections import Section
from trialyard.spec.values import LocalPath

_CLASSES: dict[type, type["Config"]] = {}  # for each block, the first that was declared


class Config:
    _block: ClassVar[type[Block]]
    _kinds: ClassVar[dict[str, tuple[Any, ...]]]  # by attribute, all that its annotation is made of
    _defaults: ClassVar[dict[str, Any]]
    _preset: ClassVar[dict[str, Any]]
    _base: Path  # what relative paths start from

    def __init_subclass__(cls, block: type[Block] | None = None, more: dict[str, Any] | None = None, **preset: Any):
        """`more` are attributes that the block lacks, with their annotations. `preset` are values to start with."""
        cls._preset = getattr(cls, "_preset", {}) | preset
        if block:
            fields = block.model_fields
            annotations = {name: field.rebuild_annotation() for name, field in fields.items()} | (more or {})
            cls._block = block
            cls._kinds = {name: tuple(_parts(annotation)) for name, annotation in annotations.items()}
            cls._defaults = dict.fromkeys(annotations)
            for name, field in fields.items():
                if not field.is_required():
                    default = field.get_default(call_default_factory=True)
                    cls._defaults[name] = None if default and isinstance(default, Block | list) else default
            _CLASSES.setdefault(block, cls)

    def __init__(self, **values: Any) -> None:
        vars(self).update(copy.deepcopy(self._defaults | self._preset), _base=Path.cwd())
        names = {fold(name): name for name in self._kinds}
        for given, value in values.items():
            name = names.get(fold(given), given)
            setattr(self, name, self._nested(name, value))

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in self._kinds and not name.startswith("_"):
            raise AttributeError(f"{type(self).__name__} has no field '{name}'.{did_you_mean(name, self._kinds)}")
        super().__setattr__(name, value)

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Config) and self._block is other._block and self._data() == other._data()

    def __repr__(self) -> str:
        """Without the values, of which some are passwords."""
        return f"<{type(self).__name__} with {', '.join(self._data()) or 'nothing set'}>"

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """As in NNI, the file need not be complete. Its paths are relative to its folder."""
        root = document.read(Path(path))
        if not isinstance(root.value, dict):
            raise root.error("the file is not a mapping of `key: value` lines.")
        root = (v1.convert(root, []) if v1.is_v1(root) else root).without("$schema")
        config = cls(**{name: node.written() for name, node in root.value.items()})
        for part in config._all():
            part._base = Path(path).absolute().parent
        return config

    def validate(self) -> None:
        """Raises a ValueError that names the key."""
        self._built()

    def canonical_copy(self) -> Self:
        """Checked, with absolute paths and without placeholders."""
        self.validate()
        return type(self)(**copy.deepcopy(self._data()))

    def json(self) -> dict[str, Any]:
        """Checked, in camelCase, and with secrets masked."""
        return self._built().to_json()

    def _built(self) -> Block:
        return Builder().build(self._block, Node.of(self._data()))

    def _data(self) -> dict[str, Any]:
        """What was set, as an experiment file would have it."""
        data = {}
        for name, kinds in self._kinds.items():
            value = getattr(self, name)
            if LocalPath in kinds and isinstance(value, str | os.PathLike):
                value = os.path.realpath(self._base / os.path.expanduser(value))
            if isinstance(value, Config):
                value = value._data() or None  # a placeholder that was not filled
            elif isinstance(value, list | tuple):
                value = [item._data() if isinstance(item, Config) else item for item in value]
            value = builtin(value)
            if value is not None and (value != self._defaults[name] or name in self._preset):
                data[to_camel(name)] = value
        return data

    def _nested(self, name: str, value: Any) -> Any:
        """A mapping becomes the config object that belongs there, if NNI has one."""
        kinds = self._kinds.get(name, ())
        if isinstance(value, list):
            return [self._nested(name, item) for item in value]
        if isinstance(value, str) and Algorithm in kinds:  # `tuner: TPE`
            value = {"name": value}
        if isinstance(value, dict) and Section in kinds:
            platform = next((item for key, item in value.items() if fold(key) == "platform"), None)
            known = class_of(platforms.platform_name(str(platform)))
            return known(**value) if known else value
        if isinstance(value, dict):
            return next((made(**value) for block, made in _CLASSES.items() if block in kinds), value)
        return value

    def _all(self) -> Iterator["Config"]:
        yield self
        for value in vars(self).values():
            for item in value if isinstance(value, list) else [value]:
                if isinstance(item, Config):
                    yield from item._all()


def class_of(platform: str) -> type[Config] | None:
    """A service that NNI lacks gets its class when it is first used. A plug-in's settings stay a dictionary."""
    if platform not in platforms.names() or not (section := platforms.section_class(platform)):
        return None
    name = section.__name__.replace("Section", "Config")
    return _CLASSES.get(section) or type(name, (Config,), {}, block=section, platform=platform)


def builtin(value: Any) -> Any:
    """Scripts compute their values: NumPy's, tuples and ranges become numbers and lists."""
    if isinstance(value, dict):
        return {key: builtin(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return list(map(builtin, value))
    return value.tolist() if hasattr(value, "tolist") else value


def _parts(annotation: Any) -> Iterator[Any]:
    yield annotation
    for part in get_args(annotation):
        yield from _parts(part)
