"""A program as a listing, and as a picture."""

import operator
from typing import Any

from torch import fx

from mylib.static.graph import Graph, Interface, Spec, gradient, seed, short_name


def _labels(graph: Graph) -> dict[fx.Node, str]:
    """Each value's own name if it has one, and otherwise a number. Constants with one element show their value."""
    named = {node: name for name, node in reversed([*graph.inputs.items(), *graph.outputs.items()])}
    numbers = iter(range(1, len(graph.fx.nodes) + 1))
    labels = {}
    for node in graph.fx.nodes:
        if node.op == "get_attr" and node not in named:
            constant = graph.constants[node.target]
            labels[node] = f"{constant.item():g}" if constant.dim() == 0 else f"constant {node.meta['spec']}"
        elif node in named or isinstance(node.meta["spec"], Spec):
            labels[node] = named.get(node) or f"t{next(numbers)}"
    return labels


def _results(node: fx.Node) -> list[fx.Node]:
    """The nodes that hold a call's results: itself, or the items that are taken from it."""
    return (
        [node]
        if isinstance(node.meta["spec"], Spec)
        else [user for user in node.users if user.target is operator.getitem]
    )


def _calls(graph: Graph) -> list[fx.Node]:
    return [node for node in graph.fx.nodes if node.op == "call_function" and node.target is not operator.getitem]


def _title(node: Any) -> str:
    return f"{short_name(node.args[0].target)}.backward" if node.target is gradient else short_name(node.target)


def _operands(node: Any) -> tuple[Any, ...]:
    """A backward step shows its upstream gradients."""
    if node.target is gradient:
        return tuple(grad for grad in node.args[1] if grad is not None)
    return () if node.target is seed else node.args


def listing(graph: Graph, interface: Interface) -> str:
    labels = _labels(graph)

    def show(value: Any) -> str:
        if isinstance(value, list | tuple):
            return f"[{', '.join(map(show, value))}]"
        return labels[value] if isinstance(value, fx.Node) else repr(value)

    rows = [(f"input {name}", str(node.meta["spec"])) for name, node in graph.inputs.items()]
    for node in _calls(graph):
        keywords = [
            f"{name}={show(value)}"
            for name, value in node.kwargs.items()
            if name not in ("device", "layout", "pin_memory", "writes")
        ]
        call = f"{_title(node)}({', '.join([*map(show, _operands(node)), *keywords])})"
        specs = ", ".join(str(result.meta["spec"]) for result in _results(node))
        of = f", for {', '.join(map(show, _results(node.args[0])[:1]))}" if node.target is gradient else ""  # type: ignore[arg-type]
        rows.append((f"{', '.join(map(show, _results(node)))} = {call}", specs + of))
    rows += [(f"{name} = {labels[node]}", "") for name, node in graph.outputs.items() if labels[node] != name]
    rows += [(f"overwrite {name} with {labels[node]}", "") for name, node in graph.updates.items()]
    if update := interface.optimizer:
        options = ", ".join(f"{name}={show(value)}" for name, value in update["options"].items())
        rows.append((f"update {', '.join(update['gradients'])} by {update['name']}({options})", ""))
    width = min(60, max((len(code) for code, _ in rows), default=0))
    return "\n".join(f"{code:{width}}  # {comment}" if comment else code for code, comment in rows)


def _arrows(graph: Graph) -> dict[fx.Node, list[fx.Node]]:
    """Each box of the picture, an input or a call, with the boxes that point to it."""
    needed = set(graph.needed_for(graph.outputs.values()))  # the updates of buffers would only crowd the picture
    boxes = [node for node in (*graph.inputs.values(), *_calls(graph)) if node in needed]
    owner = {result: node for node in boxes for result in _results(node)}
    sources = {}
    for node in boxes:
        shown: list[fx.Node] = []
        fx.map_arg((_operands(node), node.kwargs), shown.append)
        sources[node] = [owner[operand] for operand in shown if operand in owner]
    return sources


def _sides_and_rows(sources: dict[fx.Node, list[fx.Node]]) -> tuple[dict[fx.Node, bool], dict[Any, float]]:
    """For each box, whether it belongs to the backward pass, and its row from the top."""
    is_backward, row = dict[fx.Node, bool](), dict[Any, float]()
    for node, before in sources.items():
        is_backward[node] = node.target is seed or any(map(is_backward.get, before))
        if node.target is seed:
            row[node] = max(row.values()) + 1
        elif is_backward[node]:
            row[node] = row[node.args[0]] if node.target is gradient else min(row[source] for source in before) - 0.5
        else:
            row[node] = 1 + max((row[source] for source in before), default=-1)
    for node in sources:
        if node.op == "placeholder":  # an input stands just above its first use
            row[node] = min((row[user] for user in sources if node in sources[user]), default=1) - 1
    return is_backward, row


def draw(graph: Graph, ax: Any) -> Any:
    """Forward steps run down the left, and each backward step stands to the right of the step that it belongs to."""
    import matplotlib.pyplot as plt  # an optional extra

    labels, sources = _labels(graph), _arrows(graph)
    if not sources:
        raise ValueError("There is nothing to draw: all the program's results are constants.")
    is_backward, row = _sides_and_rows(sources)

    def text(node: fx.Node) -> str:
        names = [labels[result] for result in _results(node) if result in graph.outputs.values()]
        return labels[node] if node.op == "placeholder" else "\n".join([_title(node), *names])

    width = {node: 0.08 * max(map(len, text(node).splitlines())) + 0.35 for node in sources}  # in inches
    column = max((width[node] for node in sources if node.op != "placeholder"), default=0)
    filled, place = dict[Any, float](), dict[fx.Node, tuple[float, float]]()
    for node in sorted(sources, key=lambda node: node.op == "placeholder"):  # each row fills up from the middle
        start = filled.get((is_backward[node], row[node]), max(0, column - width[node]) / 2)
        filled[is_backward[node], row[node]] = start + width[node]
        place[node] = ((start + width[node] / 2) * (1 if is_backward[node] else -1), -row[node])
    left = min(x - width[node] / 2 for node, (x, _) in place.items())
    right = max(x + width[node] / 2 for node, (x, _) in place.items())
    bottom, top = -max(row.values()) - 0.6, -min(row.values()) + 0.6
    if ax is None:
        ax = plt.figure(figsize=(right - left, 0.75 * (top - bottom)), layout="none").add_axes((0, 0, 1, 1))

    boxes = {}
    for node, (x, y) in place.items():
        colour = "#e8e8e8" if node.op == "placeholder" else "#fbe0c0" if is_backward[node] else "#cfe5f5"
        style = {"boxstyle": "round", "facecolor": colour, "edgecolor": "0.4"}
        boxes[node] = ax.text(
            x, y, text(node), ha="center", va="center", fontsize=9, bbox=style, zorder=3, parse_math=False
        )
    for node, before in sources.items():
        for source in before:
            bend = 0.25 if abs(row[node] - row[source]) > 1 else 0  # so that it passes the boxes in between
            ends = {"patchA": boxes[source].get_bbox_patch(), "patchB": boxes[node].get_bbox_patch()}
            arrow = {"arrowstyle": "->", "color": "0.3", "connectionstyle": f"arc3,rad={bend}", **ends}
            ax.annotate("", place[node], place[source], arrowprops=arrow, zorder=4)
    ax.set(xlim=(left, right), ylim=(bottom, top))
    ax.set_axis_off()
    return ax
