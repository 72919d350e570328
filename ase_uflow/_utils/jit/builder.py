"""A small language for kernels: Python operators and `for` loops on these objects emit LLVM instructions.

Values are int64 scalars, float32 scalars or float32 vectors. A Python number or a scalar is broadcast as needed.
"""

from collections.abc import Generator, Iterable
from functools import cache, reduce
from operator import add
from typing import Any

from llvmlite import ir

INTEGER = ir.IntType(64)
FLOAT = ir.FloatType()
FLOAT_BYTES = 4
FLOAT_FLAGS = ("contract", "nsz")  # allows fused multiply-adds, but keeps the order of sums and any NaN
_INT32 = ir.IntType(32)

type Operand = Value | int | float


class Value:
    """The result of an instruction."""

    def __init__(self, builder: KernelBuilder, instruction: Any) -> None:
        self.builder = builder
        self.instruction = instruction

    def _apply(self, operation: str, left: Operand, right: Operand) -> Value:
        value_type, *operands = self.builder.unify_operands(left, right)
        if value_type == INTEGER:
            return Value(self.builder, getattr(self.builder.ir, operation)(*operands))
        return Value(self.builder, getattr(self.builder.ir, f"f{operation}")(*operands, flags=FLOAT_FLAGS))

    def __add__(self, other: Operand) -> Value:
        return self._apply("add", self, other)

    def __sub__(self, other: Operand) -> Value:
        return self._apply("sub", self, other)

    def __rsub__(self, other: Operand) -> Value:
        return self._apply("sub", other, self)

    def __mul__(self, other: Operand) -> Value:
        return self._apply("mul", self, other)

    def __truediv__(self, other: Operand) -> Value:
        return self._apply("div", self, other)

    def __rtruediv__(self, other: Operand) -> Value:
        return self._apply("div", other, self)

    __radd__ = __add__
    __rmul__ = __mul__

    def _select(self, comparison: str, limit: Operand) -> Value:
        value_type, *operands = self.builder.unify_operands(self, limit)
        emitter = self.builder.ir
        compare = emitter.icmp_signed if value_type == INTEGER else emitter.fcmp_ordered
        return Value(self.builder, emitter.select(compare(comparison, *operands), *operands))

    def clamp(self, low: Operand | None = None, high: Operand | None = None) -> Value:
        """Limit the value to the given bounds. NaN becomes the first of them."""
        value = self if low is None else self._select(">", low)
        return value if high is None else value._select("<", high)

    def split_fraction(self) -> tuple[Value, Value]:
        """Return the integer part and the remainder of this finite scalar."""
        integer = self.builder.ir.fptosi(self.instruction, INTEGER)
        return Value(self.builder, integer), self - Value(self.builder, self.builder.ir.sitofp(integer, FLOAT))

    def compute_square_root(self) -> Value:
        """Return the square root of this scalar."""
        function = self.builder.ir.module.declare_intrinsic("llvm.sqrt", [FLOAT])
        return Value(self.builder, self.builder.ir.call(function, [self.instruction]))

    def scale_by_low_bits(self, other: Value) -> Value:
        """Multiply this vector by 2 ** n, where n is the signed integer in the lowest mantissa bits of `other`."""
        emitter, bits_type, mantissa_width = self.builder.ir, ir.VectorType(_INT32, self.builder.lane_count), 23
        bits, exponents = (emitter.bitcast(value.instruction, bits_type) for value in (self, other))
        scaled = emitter.add(bits, emitter.shl(exponents, ir.Constant(bits_type, mantissa_width)))
        return Value(self.builder, emitter.bitcast(scaled, self.builder.vector_type))

    def sum_lanes(self) -> Value:
        """Return the sum of this vector's elements."""
        vector, builder = self, self.builder
        while (count := vector.instruction.type.count) > 1:
            low, high = (builder.shuffle(vector, range(start, start + count // 2)) for start in (0, count // 2))
            vector = low + high
        return Value(builder, builder.ir.extract_element(vector.instruction, INTEGER(0)))


class Array:
    """A contiguous array in memory. Indexing gives a row if it has `row_shape`, and otherwise loads an element."""

    def __init__(self, builder: KernelBuilder, pointer: Any, element_type: ir.Type, *row_shape: Operand) -> None:
        self.builder = builder
        self.pointer = pointer
        self.element_type = element_type
        self.row_shape = row_shape

    def _get_pointer(self, index: Operand) -> Any:
        offset = self.builder.convert(index, INTEGER)
        for size in self.row_shape:
            offset = self.builder.ir.mul(offset, self.builder.convert(size, INTEGER))
        return self.builder.ir.gep(self.pointer, [offset], source_etype=self.element_type)

    def reshape(self, *row_shape: Operand) -> Array:
        """Return the same memory with rows of `row_shape`."""
        return Array(self.builder, self.pointer, self.element_type, *row_shape)

    def skip(self, count: Operand) -> Array:
        """Return the array without its first `count` rows or elements."""
        return Array(self.builder, self._get_pointer(count), self.element_type, *self.row_shape)

    def __getitem__(self, index: Operand) -> Any:
        if self.row_shape:
            return self.skip(index).reshape(*self.row_shape[1:])
        return Value(self.builder, self.builder.ir.load(self._get_pointer(index), typ=self.element_type))

    def __setitem__(self, index: Operand, value: Operand) -> None:
        self.builder.ir.store(self.builder.convert(value, self.element_type), self._get_pointer(index))

    def load(self, index: Operand) -> Value:
        """Return the vector of the elements from `index`."""
        vector = self.builder.ir.load(self._get_pointer(index), typ=self.builder.vector_type, align=FLOAT_BYTES)
        return Value(self.builder, vector)

    def store(self, index: Operand, vector: Operand) -> None:
        """Write `vector` to the elements from `index`."""
        instruction = self.builder.convert(vector, self.builder.vector_type)
        self.builder.ir.store(instruction, self._get_pointer(index), align=FLOAT_BYTES)

    def accumulate(self, index: Operand, vector: Value) -> None:
        """Add `vector` to the elements from `index`."""
        self.store(index, self.load(index) + vector)


class Accumulator:
    """A vector sum over the iterations of a loop, which starts at zero. The compiler keeps it in a register."""

    def __init__(self, builder: KernelBuilder) -> None:
        self._memory = builder.allocate(builder.lane_count)
        self._memory.store(0, 0.0)

    def add(self, vector: Value) -> None:
        self._memory.accumulate(0, vector)

    @property
    def total(self) -> Value:
        return self._memory.load(0)


@cache
def _create_constant_vector(value: float, lane_count: int) -> ir.Constant:
    return ir.Constant(ir.VectorType(FLOAT, lane_count), value)


class KernelBuilder:
    """Emits the body of `function`, with vectors of `lane_count` floats."""

    def __init__(self, function: ir.Function, lane_count: int) -> None:
        self.lane_count = lane_count
        self.vector_type = ir.VectorType(FLOAT, lane_count)
        self._entry: Any = ir.IRBuilder(function.append_basic_block())
        self.ir: Any = ir.IRBuilder(function.append_basic_block())
        self._entry.position_before(self._entry.branch(self.ir.block))

    def shuffle(self, vector: Value, lanes: Iterable[int]) -> Value:
        """Return the vector of the elements `lanes` of `vector`."""
        lanes = list(lanes)
        mask = ir.Constant(ir.VectorType(_INT32, len(lanes)), lanes if any(lanes) else None)
        return Value(self, self.ir.shuffle_vector(vector.instruction, vector.instruction, mask))

    def broadcast(self, scalar: Value) -> Value:
        """Return the vector with `scalar` in every lane."""
        vector = self.ir.insert_element(ir.Constant(self.vector_type, None), scalar.instruction, INTEGER(0))
        return self.shuffle(Value(self, vector), [0] * self.lane_count)

    def convert(self, operand: Operand, value_type: ir.Type) -> Any:
        """Return the instruction or constant of `value_type` for `operand`."""
        if isinstance(operand, Value):
            return (operand if operand.instruction.type == value_type else self.broadcast(operand)).instruction
        if value_type == self.vector_type:
            return _create_constant_vector(float(operand), self.lane_count)
        return ir.Constant(value_type, operand if value_type == INTEGER else float(operand))

    def unify_operands(self, *operands: Operand) -> tuple[Any, ...]:
        """Return the common type of `operands`, followed by each of them converted to it."""
        types = [operand.instruction.type for operand in operands if isinstance(operand, Value)]
        value_type = self.vector_type if self.vector_type in types else types[0]
        return value_type, *(self.convert(operand, value_type) for operand in operands)

    def allocate(self, element_count: int) -> Array:
        """Return an uninitialised float array on the stack."""
        pointer = self._entry.alloca(ir.ArrayType(FLOAT, element_count))
        pointer.type, pointer.align = ir.PointerType(), self.lane_count * FLOAT_BYTES
        return Array(self, pointer, FLOAT)

    def loop(self, stop: Operand, step: int = 1, start: Operand = 0) -> Generator[Value]:
        """Emit a loop over `range(start, stop, step)`. The body of the Python loop runs once, to emit its code."""
        emitter, entry = self.ir, self.ir.block
        header, body, end = (emitter.append_basic_block() for _ in range(3))
        emitter.branch(header)
        emitter.position_at_end(header)
        index = emitter.phi(INTEGER)
        emitter.cbranch(emitter.icmp_signed("<", index, self.convert(stop, INTEGER)), body, end)
        emitter.position_at_end(body)
        yield Value(self, index)
        index.add_incoming(self.convert(start, INTEGER), entry)
        index.add_incoming(emitter.add(index, INTEGER(step)), emitter.block)
        emitter.branch(header)
        emitter.position_at_end(end)

    def loop_vectors(self, element_count: Operand) -> Generator[Value]:
        """Emit a loop over the first indices of the vectors in `element_count`, a multiple of `lane_count`."""
        return self.loop(element_count, self.lane_count)


def sum_values(values: Iterable[Value]) -> Value:
    """Return the sum of one or more `values`."""
    return reduce(add, values)


def sum_products(left: Iterable[Operand], right: Iterable[Value]) -> Value:
    """Return the dot product of the equally long `left` and `right`."""
    return sum_values(value * factor for factor, value in zip(left, right, strict=True))
