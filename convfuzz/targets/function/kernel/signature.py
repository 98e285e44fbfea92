"""A kernel's signature: which of a convolution's arguments it has, and under what names."""

import functools
import inspect
import re
from collections.abc import Mapping
from typing import Any

GEOMETRY = ("stride", "padding", "dilation", "output_padding")
_NAMES = {
    "weight": r"w|weights?|filters?|kernels?|taps",
    "bias": r"b|bias",
    "stride": r"s|strides?",
    "padding": r"p|pads?|paddings?",
    "dilation": r"d|dil|dilations?|rates?",
    "groups": r"g|(n_?|num_)?groups?",
    "output_padding": r"out(put)?_?pad(ding)?s?",
}
_LAYER_NAMES = _NAMES | {
    "in_channels": r"in_(ch|chs|channels|features|planes)|c_?in|channels|dim|d_model|hidden_size",
    "out_channels": r"out_(ch|chs|channels|features|planes)|c_?out",
    "kernel_size": r"k|ks|kernel|kernel_size|width",
    "weight": r"",
}
_FUNCTION_ORDER = ("input", "weight", "bias", "stride", "padding", "dilation", "groups")
_TRANSPOSED_ORDER = ("input", "weight", "bias", "stride", "padding", "output_padding", "groups", "dilation")
_LAYER_ORDER = (
    "in_channels",
    "out_channels",
    "kernel_size",
    "stride",
    "padding",
    "dilation",
    "groups",
    "bias",
)
_TRANSPOSED_LAYER_ORDER = (*_LAYER_ORDER[:5], "output_padding", "groups", "bias", "dilation")
_Parameter = inspect.Parameter


class Signature:
    """Raises TypeError for a callable that needs more than a convolution's arguments."""

    def __init__(self, kernel: Any) -> None:
        self._kernel = getattr(kernel, "apply", kernel) if _is_autograd(kernel) else kernel
        inner = getattr(kernel, "func", kernel) if isinstance(kernel, functools.partial) else kernel
        self.is_layer = _is_subclass(inner, "Module")
        parameters = parameters_of(kernel)
        names = [getattr(inner, "__name__", ""), *(each.__name__ for each in getattr(inner, "__mro__", ()))]
        self.is_transposed = any(re.search("transpos|deconv", name, re.IGNORECASE) for name in names) or any(
            re.fullmatch(_NAMES["output_padding"], each.name) for each in parameters
        )
        """Whether its name or its parameters say so."""
        self.ranks = sorted({int(each) for each in re.findall(r"([123])d(?![a-z])", " ".join(names).lower())})
        """Those that its name states, as conv2d does."""
        order: tuple[str, ...]
        if self.is_layer:
            order = _TRANSPOSED_LAYER_ORDER if self.is_transposed else _LAYER_ORDER
        else:
            order = _TRANSPOSED_ORDER if self.is_transposed else _FUNCTION_ORDER
        self._slots: list[tuple[inspect.Parameter, str, int | None]] = []
        """Each parameter with the argument that it stands for, if any, and with its axis if it is one's."""
        for place, parameter in enumerate(parameters):
            self._add(parameter, order[place] if place < (3 if self.is_layer else 2) else "", order)
        self.named = {argument for each, argument, _ in self._slots if each.annotation is not ...} - {""}
        self.arguments = {argument for _, argument, _ in self._slots} - {""}
        """Those that it names, and those that it may get as *args or **kwargs."""

    def _add(self, parameter: inspect.Parameter, by_place: str, order: tuple[str, ...]) -> None:
        held = {argument for _, argument, _ in self._slots}
        if parameter.kind in (_Parameter.VAR_POSITIONAL, _Parameter.VAR_KEYWORD):
            is_keyword = parameter.kind is _Parameter.VAR_KEYWORD
            # PyTorch's order holds for *args only after PyTorch's own first arguments.
            if is_keyword or held == set(order[: len(held)]):
                kind = _Parameter.KEYWORD_ONLY if is_keyword else _Parameter.POSITIONAL_ONLY
                rest = (_Parameter(name, kind, annotation=...) for name in order if name not in held)
                self._slots += [(each, each.name, None) for each in rest]
            return
        found = re.fullmatch(r"(.+?)(?:_([dhw]))?", parameter.name.lower())
        assert found is not None
        names = _LAYER_NAMES if self.is_layer else _NAMES
        argument = next((name for name, pattern in names.items() if re.fullmatch(pattern, found[1])), "")
        axis = "dhw".index(found[2]) - 3 if found[2] and argument in GEOMETRY else None
        if (by_place and not (self.is_layer and argument)) or (argument in held and axis is None):
            argument, axis = by_place, None
        fixed = getattr(self._kernel, "keywords", ())
        if not argument and parameter.default is _Parameter.empty:
            raise TypeError(f"its parameter {parameter.name} is none of a convolution's, and has no default")
        self._slots.append((parameter, "" if parameter.name in fixed else argument, axis))

    def default(self, argument: str) -> Any:
        """`Parameter.empty` if it has none."""
        return next((each.default for each, name, _ in self._slots if name == argument), _Parameter.empty)

    def call(self, given: Mapping[str, Any]) -> Any:
        """Calls the function, or builds the layer."""
        positional, keywords = [], {}
        kinds = [parameter.kind for parameter, _, _ in self._slots]
        for place, (parameter, argument, axis) in enumerate(self._slots):
            value = given.get(argument, parameter.default)
            if axis is not None and isinstance(value, tuple):
                value = value[max(axis, -len(value))]
            if _Parameter.POSITIONAL_ONLY in kinds[place:]:
                positional.append(value)
            elif argument in given:
                keywords[parameter.name] = value
        return self._kernel(*positional, **keywords)


def is_kernel(function: Any) -> bool:
    """Whether it has a signature like PyTorch's, as opposed to (case, x, w, y)."""
    inner = getattr(function, "func", function)
    is_layer = _is_subclass(inner, "Module") or (
        _is_subclass(type(inner), "Module") and hasattr(inner, "weight")
    )
    is_pytorchs = inspect.isbuiltin(function) and str(function.__module__).startswith("torch")
    if is_layer or is_pytorchs or _is_autograd(function):
        return True
    parameters = parameters_of(function)
    names = [each.name.lower() for each in parameters]
    if len(names) < 2 or names[0] == "case" or parameters[1].kind is _Parameter.VAR_POSITIONAL:
        return False
    is_short = len(names) < 4 and all(each.kind is not _Parameter.VAR_POSITIONAL for each in parameters)
    is_telling = not {"bias", "stride", "padding"}.isdisjoint(names[2:4])
    return is_short or is_telling or re.fullmatch(_NAMES["weight"], names[1]) is not None


def parameters_of(kernel: Any) -> list[inspect.Parameter]:
    """Its parameters. One that hides them, as a compiled function does, has *args."""
    if _is_autograd(kernel):
        owner = getattr(kernel, "__self__", kernel)
        # A Function that has setup_context gets no ctx in its forward.
        own = list(inspect.signature(owner.forward).parameters.values())["setup_context" not in vars(owner) :]
        return [each.replace(kind=_Parameter.POSITIONAL_ONLY) if each.kind == 1 else each for each in own]
    if schema := getattr(getattr(kernel, "_opoverload", getattr(kernel, "default", kernel)), "_schema", None):
        kinds = (_Parameter.POSITIONAL_ONLY, _Parameter.KEYWORD_ONLY)
        return [
            _Parameter(each.name, kinds[each.kwarg_only], default=each.default_value)
            if each.has_default_value()
            else _Parameter(each.name, kinds[each.kwarg_only])
            for each in schema.arguments
        ]
    try:
        return list(
            inspect.signature(
                kernel.forward if _is_subclass(type(kernel), "Module") else kernel
            ).parameters.values()
        )
    except ValueError:
        return [_Parameter("args", _Parameter.VAR_POSITIONAL)]


def _is_autograd(kernel: Any) -> bool:
    """Whether it is a subclass of torch.autograd.Function, or the `apply` of one."""
    return _is_subclass(getattr(kernel, "__self__", kernel), "Function")


def _is_subclass(candidate: Any, name: str) -> bool:
    """Of PyTorch's class with that name. Asking this way needs no import."""
    bases = candidate.__mro__ if isinstance(candidate, type) else ()
    return any(each.__name__ == name and each.__module__.startswith("torch.") for each in bases)
