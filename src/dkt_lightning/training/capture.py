"""Replaying a training step as a CUDA graph, when it allows that."""

import gc
import logging
from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

log = logging.getLogger(__name__)
WARM_UP_STEPS = 3
Action = Callable[[], None]


class HostReads(TorchDispatchMode):
    """Lists the operations that would make a GPU and its host wait for each other. It works on a CPU too."""

    TAGS = frozenset({torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape})
    NAMES = frozenset({"_linalg_check_errors", "equal", "is_nonzero", "lift_fresh"})

    def __init__(self) -> None:
        super().__init__()
        self.found: list[str] = []
        self.exports = _Exports(self.found)

    def __enter__(self) -> "HostReads":
        self.exports.__enter__()
        return super().__enter__()

    def __exit__(self, *failure: Any) -> None:
        super().__exit__(*failure)
        self.exports.__exit__(*failure)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, result = func.overloadpacket.__name__, func(*args, **(kwargs or {}))
        if name == "index":  # only a mask makes the shape depend on the data
            waits = any(index is not None and index.dtype == torch.bool for index in args[1])
        elif name == "_to_copy":
            waits = args[0].device != result.device
        else:
            waits = name in self.NAMES or not self.TAGS.isdisjoint(func.tags)
        if waits:
            self.found.append(name)
        return result


class _Exports(TorchFunctionMode):
    """The reads that, on a CPU, never reach the dispatcher."""

    def __init__(self, found: list[str]) -> None:
        super().__init__()
        self.found = found

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if (name := getattr(func, "__name__", "")) in ("cpu", "numpy", "tolist"):
            self.found.append(name)
        return func(*args, **(kwargs or {}))


class Replay:
    """Calls `step` once a call: eagerly for a few warm-up steps, and from then on as a graph if it can.

    A graph does not keep the tensors that it reads alive. Holding `step`, which owns them all, does.

    A step of several ranks also comes as its three `stages`. The first and the last become a graph each, and the
    exchange between them stays eager, so that ranks that replay and ranks that could not capture still match.
    """

    def __init__(self, step: Action, enabled: bool, stages: tuple[Action, Action, Action] | None = None) -> None:
        self.step = step
        self.first = stages[0] if stages else step
        self.exchange: Action | None = stages[1] if stages else None
        self.last: Action | None = stages[2] if stages else None
        self.warm_ups_left = WARM_UP_STEPS if enabled else 0
        self.graph: Any = None
        self.last_graph: Any = None

    def __call__(self) -> None:
        if self.graph is not None:
            self.graph.replay()
            if self.exchange:
                self.exchange()
                self.last_graph.replay()
        elif self.warm_ups_left:
            self._warm_up()
        else:
            self.step()

    def _warm_up(self) -> None:
        """Real steps, on a side stream as capture requires. The last shows whether a step waits for the host."""
        stream, reads = torch.cuda.Stream(), HostReads()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            with reads:
                self.first()
            if self.exchange and self.last:
                self.exchange()
                with reads:
                    self.last()
        torch.cuda.current_stream().wait_stream(stream)
        self.warm_ups_left -= 1
        if self.warm_ups_left:
            return
        if reads.found:
            log.warning(
                "Training eagerly, without a CUDA graph: the step waits for the host (%s). A stock or custom "
                "kernel is the usual cause.",
                ", ".join(sorted(set(reads.found))),
            )
            return
        gc.collect()  # an earlier job's graph, if it were collected in the midst of a capture, would spoil that
        try:
            with torch.cuda.stream(torch.cuda.current_stream()):  # a capture that fails does not leave its own stream
                self.graph, self.last_graph = self._record(self.first), self._record(self.last) if self.last else None
        except RuntimeError as error:
            log.warning("Training eagerly, without a CUDA graph: capture failed (%s).", str(error).splitlines()[0])

    def _record(self, stage: Action) -> Any:
        """Records without running. NCCL's watchdog thread goes on calling CUDA meanwhile, which must be allowed."""
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, capture_error_mode="thread_local" if self.exchange else "global"):
            stage()
        return graph
