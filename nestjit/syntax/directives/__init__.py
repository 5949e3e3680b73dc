"""The assembly format directives. Each has a grammar symbol, a parse function and a print function."""

from nestjit.syntax.directives import affine, attributes, clauses, operands, regions, successors

DIRECTIVES = (
    clauses.DIRECTIVES
    | operands.DIRECTIVES
    | attributes.DIRECTIVES
    | regions.DIRECTIVES
    | affine.DIRECTIVES
    | successors.DIRECTIVES
)
