"""Follows torch.compile. The dispatcher's hooks see a compiled graph's library calls; these see the rest.

They name each such call's layer in the code that Inductor writes, and describe the convolutions for which
Inductor generates kernels itself. Whatever else becomes of a convolution is reported as unseen.
"""

import contextlib
import json
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from convfuzz.modelcheck.pytorch.recorder.generated import UnknownKernel, describe, is_convolution
from convfuzz.modelcheck.pytorch.recorder.observer import Observer
from convfuzz.modelcheck.pytorch.recorder.patches import Patches
from convfuzz.modelcheck.pytorch.recorder.sites import MARK, Sites

_GRAPHS = "graphs of torch.compile"
# All others may compute a convolution in ways of their own.
_FOLLOWED_BACKENDS = re.compile(r"inductor|cudagraphs|(aot_)?eager\w*")
_CONVOLVES = re.compile("conv(?!ert)", re.IGNORECASE)
# A graph from one of these caches isn't lowered again. Those of compiled kernels and timings stay in use.
_GRAPH_CACHES = {
    "torch._inductor.config": ("fx_graph_cache", "fx_graph_remote_cache"),
    "torch._functorch.config": ("enable_autograd_cache", "enable_remote_autograd_cache"),
}
Plain = Callable[..., Any]


class CompilerHooks:
    """`unobserved` calls a function with the dispatcher's hooks off."""

    def __init__(self, observer: Observer, sites: Sites, unobserved: Plain) -> None:
        self._observer, self._sites, self._patches = observer, sites, Patches()
        self._selections = 0
        self._followed: set[str] = set()
        """The keys of the graphs that were compiled under these hooks, or were already reported."""
        self._wrap("torch._dynamo.output_graph", {"OutputGraph.call_user_compiler": self._compile})
        self._wrap("torch._inductor.graph", {"GraphLowering.run_node": self._lower})
        self._wrap("torch._inductor.ir", {"ExternKernel.codegen_comment": self._comment})
        selecting = {
            "AlgorithmSelectorCache.__call__": self._select,
            "ExternKernelCaller.benchmark": unobserved,
        }
        self._wrap("torch._inductor.select_algorithm", selecting)
        running = {"CompiledFxGraph.__init__": self._make_graph, "CompiledFxGraph.__call__": self._run_graph}
        self._wrap("torch._inductor.output_code", running)
        self._wrap("torch.cuda.graphs", {"CUDAGraph.replay": self._replay})
        self._wrap("torch.export.pt2_archive._package", {"AOTICompiledModel.__call__": self._run_package})
        for module in _GRAPH_CACHES:
            self._patches.when_imported(module, self._turn_caches_off)

    def remove(self) -> None:
        self._patches.undo()

    def _wrap(self, module: str, wrappers: dict[str, Plain]) -> None:
        def patch(loaded: Any) -> None:
            for name, wrapper in wrappers.items():
                owner, method = name.split(".")
                with self._guarded():
                    self._patches.wrap(getattr(loaded, owner), method, wrapper)

        self._patches.when_imported(module, patch)

    def _turn_caches_off(self, config: Any) -> None:
        for name in _GRAPH_CACHES[config.__name__]:
            # A plain assignment may hold for one thread only, and a backward pass is compiled in another.
            entry = getattr(config, "_config", {}).get(name)
            if hasattr(entry, "env_value_force"):
                self._patches.set(entry, "env_value_force", False)
            elif hasattr(config, name):
                self._patches.set(config, name, False)

    @contextlib.contextmanager
    def _guarded(self) -> Iterator[None]:
        """Inductor's insides change between releases. That must cost the all-clear, and not the program."""
        try:
            yield
        except Exception as error:
            self._observer.unseen(_GRAPHS, f"convfuzz can't follow this version's compiler: {error!r:.300}")

    def _compile(self, plain: Plain, output: Any, graph: Any, *rest: Any) -> Any:
        with self._guarded():
            backend = getattr(output.compiler_fn, "__name__", "unnamed")
            if not (output.export or _FOLLOWED_BACKENDS.fullmatch(backend)) and _convolves(graph):
                self._observer.unseen(_GRAPHS, f"convfuzz can't see what the backend {backend} makes of them")
        return plain(output, graph, *rest)

    def _lower(self, plain: Plain, lowering: Any, node: Any) -> Any:
        if not is_convolution(node):
            return plain(lowering, node)
        operations, selections = len(lowering.buffers), self._selections
        result = plain(lowering, node)
        with self._guarded():
            made = lowering.buffers[operations:]
            is_library_call = any(isinstance(each, torch._inductor.ir.ExternKernel) for each in made)
            if selections == self._selections and not is_library_call:
                why = "Inductor computes it among other operations, in a kernel that convfuzz can't run alone"
                self._observer.unseen(self._sites.of_node(node).layer, why)
        return result

    def _select(
        self, plain: Plain, cache: Any, name: str, choices: Sequence[Any], *rest: Any, **more: Any
    ) -> Any:
        chosen = plain(cache, name, choices, *rest, **more)
        node = torch._inductor.virtualized.V.graph.current_node
        if is_convolution(node):
            self._selections += 1
            with self._guarded():
                for filtered in getattr(cache, "preprocessing_fns", ()):
                    choices = filtered(choices)
                self._describe(node, name, choices)
        return chosen

    def _describe(self, node: Any, name: str, choices: Sequence[Any]) -> None:
        site = self._sites.of_lowered_node(node)
        try:
            if event := describe(node, name, choices, self._observer.folder):
                self._observer.generated({**site._asdict(), **event})
        except UnknownKernel as error:
            self._observer.unseen(site.layer, str(error))

    def _comment(self, plain: Plain, kernel: Any, wrapper: Any, *rest: Any, **more: Any) -> None:
        plain(kernel, wrapper, *rest, **more)
        with self._guarded():
            # A kernel's origins also have the convolutions whose results it reads, which come earlier.
            if nodes := list(filter(is_convolution, kernel.origins)):
                site = self._sites.of_lowered_node(max(nodes, key=list(nodes[0].graph.nodes).index))
                getattr(wrapper, "make_comment", wrapper.writeline)(
                    f"{wrapper.comment} {MARK} {json.dumps(site)}"
                )

    def _make_graph(self, plain: Plain, graph: Any, *rest: Any, **more: Any) -> None:
        plain(graph, *rest, **more)
        self._followed.add(graph.cache_key)

    def _run_graph(self, plain: Plain, graph: Any, *rest: Any) -> Any:
        if graph.cache_key not in self._followed:
            self._followed.add(graph.cache_key)
            if "convolution" in getattr(graph, "source_code", "convolution"):
                self._observer.unseen(_GRAPHS, "one was compiled earlier, so its own kernels weren't seen")
        self._observer.graph_runs(is_replay=False)
        return plain(graph, *rest)

    def _run_package(self, plain: Plain, *arguments: Any, **keywords: Any) -> Any:
        self._observer.unseen("packages that were compiled ahead of time", "their own kernels can't be seen")
        return plain(*arguments, **keywords)

    def _replay(self, plain: Plain, graph: Any) -> Any:
        self._observer.graph_runs(is_replay=True)
        return plain(graph)


def _convolves(graph: Any) -> bool:
    """Whether a graph of Dynamo's calls a function or a module that does, also in a branch or a loop."""
    graphs = (each.graph for each in graph.modules() if isinstance(each, torch.fx.GraphModule))
    called = [node.target for each in graphs for node in each.nodes if node.op == "call_function"]
    names = (getattr(each, "__name__", "") for each in (*called, *map(type, graph.modules())))
    return any(map(_CONVOLVES.search, names))
