"""The arguments that the rollout commands share, spelt as kubectl spells them."""

from typing import Annotated, Any

import typer
from typer.core import TyperCommand

_KINDS = ("pcs", "podcliqueset", "podcliquesets")
_SPELLINGS = {
    "--watch=false": "--no-watch",
    "--watch=true": "--watch",
    "-w=false": "--no-watch",
    "-w=true": "--watch",
}


class WithBooleanValues(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        return super().parse_args(ctx, [_SPELLINGS.get(word.lower(), word) for word in args])


def _set_name(text: str) -> str:
    kind, slash, name = text.rpartition("/")
    if slash and kind.lower().removesuffix(".grove.io") not in _KINDS:
        raise typer.BadParameter("only a PodCliqueSet has rollouts here; write NAME or pcs/NAME")
    return name


Name = Annotated[
    str, typer.Argument(metavar="NAME", callback=_set_name, help="The set, also as pcs/NAME.")
]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Check the change, but do not make it.")]
