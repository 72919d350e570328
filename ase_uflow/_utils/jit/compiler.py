"""Compiles kernels for this processor, caches their machine code on disk, and calls them on arrays."""

import ctypes
import hashlib
from collections.abc import Callable, Mapping
from functools import cache
from operator import itemgetter
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from llvmlite import binding, ir

from ..cache import read_cache_entry, write_cache_entry
from .builder import FLOAT, FLOAT_BYTES, INTEGER, Array, KernelBuilder, Value

CACHE_LINE_BYTES = 64
OPTIMISATION_LEVEL = 2
_FUNCTION_NAME = "kernel"
_ELEMENT_TYPES: dict[type, ir.Type] = {np.float32: FLOAT, np.int64: INTEGER}


class ArrayParameter(NamedTuple):
    """A C-contiguous array argument, whose shape after the first axis is `row_shape`."""

    dtype: type
    row_shape: tuple[int, ...] = ()


type Signature = Mapping[str, ArrayParameter | type[int]]


def declare_floats(*row_shape: int) -> ArrayParameter:
    """Return the parameter for a float32 array with rows of `row_shape`."""
    return ArrayParameter(np.float32, row_shape)


def declare_integers(*row_shape: int) -> ArrayParameter:
    """Return the parameter for an int64 array with rows of `row_shape`."""
    return ArrayParameter(np.int64, row_shape)


@cache
def is_compilation_permitted() -> bool:
    """Return whether this process may allocate executable memory, which a policy such as SELinux can forbid."""
    try:
        binding.check_jit_execution()
    except OSError:
        return False
    return True


@cache
def _describe_host() -> dict[str, str]:
    """Return the name and the instruction sets of this processor. LLVM cannot list the latter on every platform."""
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    try:
        features = binding.get_host_cpu_features().flatten()
    except RuntimeError:
        features = ""
    return {"cpu": binding.get_host_cpu_name(), "features": features}


def has_avx512() -> bool:
    """Return whether this processor has 512-bit vector registers."""
    return "+avx512f" in _describe_host()["features"].split(",")


def _create_target_machine() -> binding.TargetMachine:
    host = _describe_host()
    target = binding.Target.from_triple(binding.get_process_triple())
    return target.create_target_machine(cpu=host["cpu"], features=host["features"], opt=OPTIMISATION_LEVEL, jit=True)


def _compile_object(assembly: str) -> bytes:
    """Return the machine code of the LLVM `assembly`, from the cache if it has been compiled for this processor."""
    key = repr((assembly, _describe_host(), binding.llvm_version_info, OPTIMISATION_LEVEL))
    name = f"kernels/{hashlib.sha256(key.encode()).hexdigest()}"
    if (code := read_cache_entry(name)) is None:
        machine, module = _create_target_machine(), binding.parse_assembly(assembly, binding.create_context())
        passes = binding.create_new_module_pass_manager()
        passes.add_sroa_pass()  # moves accumulators to registers
        passes.run(module, binding.create_pass_builder(machine, binding.create_pipeline_tuning_options()))
        code = machine.emit_object(module)
        write_cache_entry(name, code)
    return code


def _emit_assembly(emit_body: Callable[[KernelBuilder, Any], None], signature: Signature, lane_count: int) -> str:
    module = ir.Module()
    module.triple = binding.get_process_triple()
    types = [INTEGER if parameter is int else ir.PointerType() for parameter in signature.values()]
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), types), _FUNCTION_NAME)
    builder = KernelBuilder(function, lane_count)
    arguments = {
        name: Array(builder, argument, _ELEMENT_TYPES[parameter.dtype], *parameter.row_shape)
        if isinstance(parameter, ArrayParameter)
        else Value(builder, argument)
        for (name, parameter), argument in zip(signature.items(), function.args, strict=True)
    }
    emit_body(builder, SimpleNamespace(**arguments))
    builder.ir.ret_void()
    return str(module)


def _get_address(array: np.ndarray) -> int:
    """Return the address of `array`. The buffer protocol is fast, and raises `TypeError` unless it is contiguous."""
    return ctypes.addressof(ctypes.c_char.from_buffer(array)) if array.size else 0


class Arguments(dict[str, int]):
    """Some arguments of the kernels with `signature`, converted to integers and addresses once for several calls.

    Each array's type and layout are checked, but neither its length nor the indices that it holds.
    """

    def __init__(self, signature: Signature, **values: Any) -> None:
        super().__init__(values)
        self.original_values = values  # keeps the addresses valid
        for name, value in values.items():
            if isinstance(parameter := signature[name], ArrayParameter):
                if value.dtype.type is not parameter.dtype or value.shape[1:] != parameter.row_shape:
                    raise TypeError(f"{name} must match {parameter}; got {value.dtype} of shape {value.shape}")
                self[name] = _get_address(value)


class Kernel:
    """The function that `emit_body(builder, arguments)` emits, where `arguments` has the attributes of `signature`."""

    def __init__(self, emit_body: Callable[[KernelBuilder, Any], None], signature: Signature, lane_count: int) -> None:
        self._select_arguments = itemgetter(*signature)
        code = _compile_object(_emit_assembly(emit_body, signature, lane_count))
        empty_module = binding.parse_assembly("", binding.create_context())
        self._engine = binding.create_mcjit_compiler(empty_module, _create_target_machine())  # owns the machine code
        self._engine.add_object_file(binding.ObjectFileRef.from_data(code))
        self._engine.finalize_object()
        prototype = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * len(signature))
        self._function = prototype(self._engine.get_function_address(_FUNCTION_NAME))

    def __call__(self, *groups: dict[str, int]) -> None:
        """Run the kernel on one thread, without the GIL. `groups` are `Arguments`, and may hold unused entries."""
        merged: dict[str, int] = {}
        for group in groups:
            merged |= group
        self._function(*self._select_arguments(merged))


def allocate_aligned(row_count: int, width: int) -> np.ndarray:
    """Return an uninitialised float32 array (`row_count`, `width`) that starts on a cache line."""
    buffer = np.empty(row_count * width + CACHE_LINE_BYTES // FLOAT_BYTES, np.float32)
    start = -_get_address(buffer) % CACHE_LINE_BYTES // FLOAT_BYTES
    return buffer[start : start + row_count * width].reshape(row_count, width)


def copy_aligned(matrix: np.ndarray) -> np.ndarray:
    """Return a float32 copy of the two-dimensional `matrix` that starts on a cache line."""
    copy = allocate_aligned(*matrix.shape)
    copy[:] = matrix
    return copy
