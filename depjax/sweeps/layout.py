"""How the cells of a block lie in memory, and how one cell's function runs over all of them.

`vmap` puts the grid's axes first, and XLA's CPU code vectorises along the last axis. With a handful
of parameters, each kernel would then work on a handful of numbers at a time. So a small step runs
*in lanes*: the seeds and the stream's axes are merged into one axis, which comes last in memory.
`DEPJAX_PLAIN_LAYOUT=1` in the environment turns this off.
"""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence

import jax
import jax.numpy as jnp
from jaxtyping import Array, PyTree

from depjax.base import compiler
from depjax.sweeps.program import Program
from depjax.sweeps.reversing import with_axes_reversed
from depjax.sweeps.trace import Dims, Name, Slot, fitted

SMALL_STATE = 2**10
"""The bytes in one cell up to which the cost of a step is the number of its kernels."""
LONG_AXIS = 64
"""From this length, a last axis fills the vector registers by itself."""
FEWEST_LANES, WIDE_LANES = 8, 32
"""The lanes that fill a vector register, and those from which the widest registers pay."""
FEWEST_SHARING = 4
"""In lanes each sample is transposed, which pays only if so many cells share the sample."""

Values = Mapping[Name, PyTree]
"""Arrays by their names. On their way into a compiled call, they may be NumPy's."""
Slots = Mapping[Name, Slot]
Function = Callable[[Values], dict[Name, Array]]

_UPDATES = {"scatter", "scatter-add", "dynamic_update_slice", "scan", "sort"}


@dataclasses.dataclass(frozen=True)
class Layout:
    """The layout of a block. By default it is the plain one, of nested `vmap`s."""

    sizes: tuple[int, ...]
    """The block's length along each dimension of the grid."""
    lanes: tuple[int, ...] = ()
    """The dimensions that are merged into the lanes, from the slowest to the fastest."""
    together: int = 2**62
    """The most cells that run side by side. More would push each other out of the cache."""

    @property
    def num_lanes(self) -> int:
        """The length of the merged axis."""
        return math.prod(self.sizes[d] for d in self.lanes)

    @property
    def options(self) -> dict[str, object]:
        """The options for XLA that this layout asks for."""
        return compiler.WIDE_VECTORS if self.num_lanes >= WIDE_LANES else {}

    def description(self, slots: Sequence[Slot]) -> list[object]:
        """All that the layout adds to the code of a function of these arrays."""
        mapped = sorted({d for slot in slots for d in slot.leading(self.sizes)})
        arrays = [(x.in_block(self.sizes), [d in x.dims for d in mapped]) for x in slots]
        return [arrays, [(d, self.sizes[d]) for d in self.lanes], self.together]

    def arranged(self, function: Callable[..., list[Array]]) -> Callable[..., list[Array]]:
        """A function of a block's arrays, with the lanes last in memory if there are any."""
        return with_axes_reversed(function) if self.lanes else function

    def over_cells(self, cell: Function, inputs: Slots, outputs: Slots) -> Function:
        """A function of one cell's arrays, as a function of the block's."""

        def block(*arrays: Array) -> list[Array]:
            results = cell(dict(zip(inputs, arrays, strict=True)))
            return [fitted(results[name], slot.model) for name, slot in outputs.items()]

        mapped: Callable[..., list[Array]] = block
        room, slots = self.together, [*inputs.values(), *outputs.values()]
        for d in sorted({d for slot in slots for d in slot.leading(self.sizes)}, reverse=True):
            ins = [0 if d in slot.dims else None for slot in inputs.values()]
            outs = [0 if d in slot.dims else None for slot in outputs.values()]
            length = self.sizes[d]
            group = max(n for n in range(1, min(length, max(room, 1)) + 1) if length % n == 0)
            if group == length:
                mapped, room = jax.vmap(mapped, tuple(ins), outs, axis_size=length), room // length
            else:
                mapped, room = _in_groups(mapped, ins, outs, length, group), 1
        return lambda values: dict(zip(outputs, mapped(*map(values.get, inputs)), strict=True))

    def over_lanes(self, cell: Function, inputs: Slots, outputs: Slots) -> Function:
        """The same for arrays that are packed. The lanes take the place of the seeds."""
        if not self.lanes:
            return self.over_cells(cell, inputs, outputs)
        sizes = [1 if d in self.lanes else n for d, n in enumerate(self.sizes)]

        def merged(slots: Slots) -> Slots:
            return {
                name: Slot(model, Dims(0 if d in self.lanes else d for d in dims))
                for name, (model, dims) in slots.items()
            }

        return Layout((self.num_lanes, *sizes[1:])).over_cells(
            cell, *map(merged, (inputs, outputs))
        )

    def pack(self, values: Values, slots: Slots) -> dict[Name, Array]:
        """Give each array that varies along some of the lanes' dimensions an axis of all lanes."""
        packed = dict(values)
        for name, array in values.items():
            if (slot := slots[name]).dims.intersection(self.lanes):
                whole = Slot(slot.model, slot.dims.union(self.lanes)).grid_shape(self.sizes)
                array = jnp.broadcast_to(array.reshape(slot.grid_shape(self.sizes)), whole)
                array = jnp.moveaxis(array, self.lanes, range(len(self.lanes)))
                rest = Slot(slot.model, slot.dims.difference(self.lanes)).shape(self.sizes)
                packed[name] = array.reshape(self.num_lanes, *rest)
        return packed

    def unpack(self, values: Values, slots: Slots) -> dict[Name, Array]:
        """Undo `pack`."""
        unpacked = dict(values)
        for name, array in values.items():
            if (slot := slots[name]).dims.intersection(self.lanes):
                own = slot.grid_shape(self.sizes)
                rest = [n for d, n in enumerate(own) if d not in self.lanes]
                array = array.reshape(*(self.sizes[d] for d in self.lanes), *rest)
                array = jnp.moveaxis(array, range(len(self.lanes)), self.lanes)
                unpacked[name] = array[tuple(map(slice, own))].reshape(slot.shape(self.sizes))
        return unpacked


def layout_of_steps(program: Program, sizes: Sequence[int]) -> Layout:
    """The layout in which a block on a CPU takes its steps."""
    # An axis of tables stays apart, since each lane would get a copy of its table.
    slots = [program.slots[name] for name in program.names("arguments")]
    apart = Dims().union(*(slot.dims for slot in slots if slot.model.size > LONG_AXIS))
    in_lanes = Layout(tuple(sizes), tuple(sorted(program.stream_dims - apart, reverse=True)))
    sharing = math.prod(n for d, n in enumerate(sizes) if d not in program.stream_dims)
    pays = in_lanes.num_lanes >= FEWEST_LANES and sharing >= FEWEST_SHARING
    if pays and program.experiment.settings.may_rearrange and is_elementwise(program):
        return in_lanes
    return Layout(tuple(sizes))


def is_elementwise(program: Program) -> bool:
    """Whether a step works entry by entry on a few short arrays."""
    lengths = [n for name in program.moving for n in program.slots[name].model.shape[-1:]]
    return (
        program.state_bytes < SMALL_STATE
        and max(lengths, default=0) < LONG_AXIS
        and not any(equation.primitive.name in _UPDATES for equation in program.operations["step"])
    )


def _in_groups(
    function: Callable[..., list[Array]],
    ins: list[int | None],
    outs: list[int | None],
    length: int,
    group: int,
) -> Callable[..., list[Array]]:
    """Like `vmap`, with only `group` cells side by side at a time."""

    def mapped(*arrays: Array) -> list[Array]:
        def one(parts: tuple[Array, list[Array | None]]) -> list[Array]:
            return function(*(x if p is None else p for x, p in zip(arrays, parts[1], strict=True)))

        varying = [None if axis is None else x for x, axis in zip(arrays, ins, strict=True)]
        batch_size = group if group > 1 else None
        results = jax.lax.map(one, (jnp.arange(length), varying), batch_size=batch_size)
        return [x[0] if axis is None else x for x, axis in zip(results, outs, strict=True)]

    return mapped
