"""What torch's autograd engine is doing now. Its private functions are all used here."""

from collections.abc import Callable
from typing import Any

import torch

_engine = torch.autograd.Variable._execution_engine
_is_plain_backward = _engine.is_checkpoint_valid

# The number of the backward pass that this thread is running, or -1.
current_pass = torch._C._current_graph_task_id
# Runs a function when that pass has succeeded.
after_pass: Callable[[Callable[[], None]], None] = _engine.queue_callback
# Whether that pass's graph can be run again.
retains_graph: Callable[[], bool] = getattr(
    torch._C._autograd, "_get_current_graph_task_keep_graph", lambda: True
)


def accumulates_first_input(node: Any) -> bool:
    """Whether this pass would add to the `grad` of a node's first input, a leaf."""
    if _is_plain_backward():
        return True
    try:
        return torch._C._will_engine_execute_node(node.next_functions[0][0])  # type: ignore[attr-defined]
    except RuntimeError:
        # `torch.autograd.grad` refuses the question for the leaves that it was given.
        return False


def is_within_function() -> bool:
    """Whether an `autograd.Function`'s forward is running, as in a reentrant checkpoint."""
    return not (torch._C._is_fwd_grad_enabled() or torch.is_inference_mode_enabled())
