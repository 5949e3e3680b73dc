"""Recognizing the script of `Schedule.plan`, whose only step is the planner."""

from nestjit.dialects import Trait, has_trait
from nestjit.ir.attributes import Dictionary
from nestjit.ir.core import Op
from nestjit.script.interpreter import find_entry_point
from nestjit.transforms.passes import PLAN_PASS_NAME


def get_plan_options(script: Op, payload: Op, function_name: str) -> Dictionary | None:
    """Return the planner's options if all that `script` does to `payload` is to plan that function, or else None."""
    entry = find_entry_point(script)
    ops = list(entry.body) if entry else []
    names = [op.name.removeprefix("transform.") for op in ops]
    if entry is None or names != ["structured.match", "apply_registered_pass", "yield"]:
        return None
    match, plan, terminator = ops
    is_plan = (
        match.attributes == {"ops": ("func.func",), "op_attrs": Dictionary((("sym_name", function_name),))}
        and plan.attributes["pass_name"] == PLAN_PASS_NAME
        and (match.operands, plan.operands, terminator.operands) == (entry.body.arguments, match.results, [])
        and {str(value.type) for value in (*match.operands, *match.results, *plan.results)} == {"!transform.any_op"}
        and not any(has_trait(op, Trait.SYMBOL_TABLE) for op in payload.body)  # It could have another match.
    )
    options = plan.attributes.get("options", Dictionary(()))
    return options if is_plan and isinstance(options, Dictionary) else None
