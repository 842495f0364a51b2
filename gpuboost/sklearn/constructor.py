"""Makes an estimator's constructor and help from the arguments that its classes declare."""

import inspect
import textwrap
from functools import cache
from inspect import Parameter
from typing import Any, TypeVar, dataclass_transform

Estimator = TypeVar("Estimator")

_SELF = Parameter("self", Parameter.POSITIONAL_OR_KEYWORD)
_OTHERS = Parameter("kwargs", Parameter.VAR_KEYWORD, annotation=Any)


def declared_arguments(kind: type) -> dict[str, Any]:
    """Return the type of each argument that a class or its bases declare."""
    return {
        name: annotation
        for base in reversed(kind.__mro__)
        for name, annotation in vars(base).get("_declared", {}).items()
    }


@dataclass_transform(kw_only_default=True, eq_default=False)
def with_arguments(kind: type[Estimator]) -> type[Estimator]:
    """Take each public annotated attribute of a class, and of its decorated bases, as a keyword.

    Editors read the class as a dataclass. Unlike one, it keeps unknown keywords in `kwargs`, and a
    subclass changes a default by plain assignment. A public class's help gains its `_help` texts.
    """
    members: Any = kind
    members._declared = {k: v for k, v in inspect.get_annotations(kind).items() if k[0] != "_"}
    types = declared_arguments(kind)
    defaults = {name: getattr(kind, name) for name in types}

    def __init__(self: Any, **given: Any) -> None:
        for name, default in defaults.items():
            setattr(self, name, given.pop(name, default))
        if given:
            self.kwargs = given

    keywords = [
        Parameter(name, Parameter.KEYWORD_ONLY, default=defaults[name], annotation=annotation)
        for name, annotation in types.items()
    ]
    vars(__init__)["__signature__"] = inspect.Signature([_SELF, *keywords, _OTHERS])
    __init__.__qualname__ = f"{kind.__qualname__}.__init__"
    members.__init__ = __init__
    if hasattr(kind, "fit"):
        entries = "\n".join(f"{name}\n{_indented(members._help[name])}" for name in types)
        kind.__doc__ = (
            f"{inspect.cleandoc(kind.__doc__ or '')}\n\nEvery argument is a keyword, and None "
            f"means its default.\n\nParameters\n----------\n{entries}\n"
        )
    return kind


@cache
def _indented(text: str) -> str:
    return textwrap.indent(textwrap.fill(text, 84), "    ")


def complete_signature(kind: type) -> None:
    """Add to a hand-written constructor's signature what it passes on through **kwargs.

    scikit-learn reads the signature for `get_params`, `clone` and `repr`.
    """
    constructor = vars(kind).get("__init__")
    if not inspect.isfunction(constructor):
        return
    *own, last = inspect.signature(constructor).parameters.values()
    if last.kind is last.VAR_KEYWORD:
        names = {each.name for each in own}
        inherited = [
            each.replace(kind=each.KEYWORD_ONLY)
            for each in inspect.signature(super(kind, kind).__init__).parameters.values()  # type: ignore[arg-type]
            if each.name not in names and each.kind is not each.VAR_KEYWORD
        ]
        vars(constructor)["__signature__"] = inspect.Signature([*own, *inherited, last])
