"""What built-in and defined functions share: parameters, and binding arguments to them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from kestrelc.frontend.builder import AxisNames, Builder, Term
from kestrelc.frontend.hints import did_you_mean


@dataclass(frozen=True)
class Function:
    name: str
    parameters: tuple[str, ...]
    # Takes a term for each parameter, in order.
    body: Callable[..., Term]
    defaults: Mapping[str, Term] = field(default_factory=dict)
    # Whether the last parameter stands for one or more axes.
    collects_axes: bool = False

    def call(
        self, positional: Sequence[Term], keywords: Mapping[str, Term], builder: Builder
    ) -> Term:
        count = len(self.parameters)
        if self.collects_axes and len(positional) >= count:
            axes = tuple(axis for term in positional[count - 1 :] for axis in builder.axes(term))
            builder.budget.step(len(axes))
            if len(set(axes)) < len(axes):
                raise builder.error(f"{self.name} is given the same axis twice")
            positional = [*positional[: count - 1], AxisNames(axes)]
        usage = f"call it as {self._usage()}"
        if len(positional) > count:
            message = f"too many arguments: {self.name} takes {count}, not {len(positional)}"
            raise builder.error(message, usage)
        given = dict(zip(self.parameters, positional, strict=False))
        for keyword in keywords:
            if keyword not in self.parameters:
                hint = did_you_mean(keyword, self.parameters, usage)
                raise builder.error(f"{self.name} has no parameter '{keyword}'", hint)
            if keyword in given:
                raise builder.error(f"{self.name} is given '{keyword}' twice", usage)
        bound = {**self.defaults, **given, **keywords}
        for parameter in self.parameters:
            if parameter not in bound:
                raise builder.error(f"{self.name} is missing its argument '{parameter}'", usage)
        return self.body(*(bound[parameter] for parameter in self.parameters))

    def _usage(self) -> str:
        shown = [f"{name}=..." if name in self.defaults else name for name in self.parameters]
        return f"{self.name}({', '.join(shown)}{'...' if self.collects_axes else ''})"
