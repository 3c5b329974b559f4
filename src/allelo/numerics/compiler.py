"""Numba's compiler pipeline, without the work that allocation-free kernels do not need."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any

from llvmlite import binding as llvm
from numba.core import codegen, compiler, typed_passes, types

# Each of these repeats the liveness analysis, for a feature that only allocating code uses.
_SKIPPED_PASSES = (
    typed_passes.NopythonRewrites,  # array expressions
    typed_passes.IRLegalization,  # ``del`` statements, which release reference counts
)
_WRAPPER_PREFIX, _ENVIRONMENT_PREFIX = "_ZN7cpython", "_ZN08NumbaEnv"
_call_signatures: dict[tuple[Any, ...], Any] = {}


class _KernelLibrary(codegen.JITCodeLibrary):  # type: ignore[misc]
    """LLVM IR that is optimised once, after its subroutines are linked.

    Numba precedes that with two more rounds, so that it can prune reference counts.
    """

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def add_ir_module(self, module: Any) -> None:
        """Add a module. The wrapper that unboxes Python arguments is not worth optimising."""
        for function in module.functions:
            if function.name.startswith(_WRAPPER_PREFIX):
                function.attributes.add("noinline")
                function.attributes.add("optnone")
        super().add_ir_module(module)

    def _optimize_final_module(self) -> None:
        manager, builder = self._codegen._module_pass_manager()
        manager.run(self._final_module, builder)

    def serialize_using_object_code(self) -> tuple[str, str, tuple[bytes, bytes]]:
        """Replace the bitcode with a list of the symbols that Numba looks up.

        The bitcode takes most of the time of loading, and serves only to inline a kernel.
        """
        module = self._final_module
        names = (value.name for value in chain(module.functions, module.global_variables))
        prefixes = _WRAPPER_PREFIX, _ENVIRONMENT_PREFIX
        symbols = "".join(
            f'@"{name}" = global i8 0\n' for name in names if name.startswith(prefixes)
        )
        bitcode = llvm.parse_assembly(symbols).as_bitcode()
        return self.name, "object", (self._get_compiled_object(), bitcode)


class _SubroutineLibrary(_KernelLibrary):
    """LLVM IR that is optimised and translated only as a part of the kernels that link it.

    Numba would do both for each subroutine, and again for every caller up to the kernel.
    """

    def _optimize_final_module(self) -> None:
        self._shared_module = self._final_module.clone()
        for module, linkage in (
            (self._shared_module, "linkonce_odr"),
            (self._final_module, "available_externally"),  # for which no code is emitted
        ):
            for function in module.functions:
                if not function.is_declaration:
                    function.linkage = linkage


@contextmanager
def _cache_call_signatures() -> Iterator[None]:
    """Resolve each function once for given argument types. Requires Numba's compiler lock.

    Numba tries every overload of an operator at each use, in each round of type inference and again
    in lowering. The cache applies only in this context, so users' own Numba code is unaffected.
    """
    function_type: Any = types.Function
    resolve_call = function_type.get_call_type

    def get_call_type(function: Any, context: Any, arguments: Any, keywords: Any) -> Any:
        key = function, tuple(arguments), tuple(dict(keywords).items())
        if key not in _call_signatures:
            _call_signatures[key] = resolve_call(function, context, arguments, keywords)
        return _call_signatures[key]

    function_type.get_call_type = get_call_type
    try:
        yield
    finally:
        function_type.get_call_type = resolve_call


class SubroutineCompiler(compiler.CompilerBase):  # type: ignore[misc]
    """Compiles a function to LLVM IR, for kernels to link."""

    library_class: type[_KernelLibrary] = _SubroutineLibrary

    def define_pipelines(self) -> list[Any]:
        """Return the nopython pipeline without ``_SKIPPED_PASSES``."""
        pipeline = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
        pipeline.passes = [item for item in pipeline.passes if item[0] not in _SKIPPED_PASSES]
        pipeline.finalize()
        return [pipeline]

    def compile_extra(self, function: Callable[..., Any]) -> Any:
        """Compile ``function`` into a new ``library_class``."""
        self.state.library = self.library_class(self.state.targetctx.codegen(), function.__name__)
        self.state.library.enable_object_caching()
        return super().compile_extra(function)


class KernelCompiler(SubroutineCompiler):
    """Compiles a function and its subroutines to machine code."""

    library_class = _KernelLibrary

    def compile_extra(self, function: Callable[..., Any]) -> Any:
        """Compile ``function``, with call signatures cached."""
        with _cache_call_signatures():
            return super().compile_extra(function)
