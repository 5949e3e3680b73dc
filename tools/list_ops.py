"""Regenerates the op table in docs/ops.md from the op definitions: python tools/list_ops.py"""

import re
from collections import defaultdict
from pathlib import Path

from nestjit.dialects.definition import DEFINITIONS

OPS_PAGE_PATH = Path(__file__).parent.parent / "docs" / "ops.md"
_START_MARKER, _END_MARKER = "<!-- tools/list_ops.py writes this table. -->\n", "<!-- end of the table -->\n"
_LINALG_CATEGORIES = {
    "convolutions": r"conv_|depthwise_",
    "poolings": r"pooling_",
    "contractions": r".*(matmul|matvec|vecmat|mmt4d)|dot|contract",
}
"""The name pattern of each linalg category. The dialect has too many ops for one table row."""


def _format_row_label_and_name(op_name: str) -> tuple[str, str]:
    dialect, name = re.fullmatch(r"(transform\.\w+|\w+)\.(.+)", op_name).groups()
    categories = (
        f", {category}"
        for category, pattern in _LINALG_CATEGORIES.items()
        if dialect == "linalg" and re.match(pattern, name)
    )
    return f"`{dialect}`{next(categories, '')}", f"`{name}`"


def update_op_table(page: str) -> str:
    rows = defaultdict(list)
    op_names = (name for name, definition in DEFINITIONS.items() if not definition.variant_of)
    for row_label, name in sorted(
        map(_format_row_label_and_name, op_names), key=lambda pair: [text.replace("`", "") for text in pair]
    ):
        rows[row_label].append(name)
    lines = [
        "| Dialect | Ops |",
        "| --- | --- |",
        *(f"| {row_label} | {', '.join(names)} |" for row_label, names in rows.items()),
    ]
    return page[: page.index(_START_MARKER)] + "\n".join([_START_MARKER, *lines, "", page[page.index(_END_MARKER) :]])


if __name__ == "__main__":
    OPS_PAGE_PATH.write_text(update_op_table(OPS_PAGE_PATH.read_text()))
