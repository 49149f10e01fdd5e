"""The one loop over samples, written for a single run."""

from collections.abc import Mapping
from typing import NamedTuple, cast

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, PRNGKeyArray, PyTree

from depjax.base import BlockStream, Law, Method, Stream, trees
from depjax.base.measures import OutputRule, Reading, Run
from depjax.base.protocols import StreamLike, StreamWithLaw
from depjax.base.tracing import cached
from depjax.loop.keys import Use
from depjax.measures.outputs import Draw, Extrapolated
from depjax.problems import Problem
from depjax.streams.finite.indexed import IndexedSample
from depjax.streams.sampling import CHUNK, as_block_stream, chunk_noise
from depjax.streams.wrappers import Stacked, replicates, samples_per_step, single_samples, with_law


class Noise(NamedTuple):
    """The randomness of one step, or of many along a first axis."""

    stream: PyTree
    key: PyTree = None
    """The method's."""
    uniform: PyTree = None
    """For the draw of a random output index."""


class Carry(NamedTuple):
    """Everything that a run needs to go on."""

    params: PyTree
    stream: PyTree
    method: PyTree
    draws: dict[str, Draw]
    memory: dict[str, PyTree]
    """What each output rule remembers from stop to stop."""
    reference: PyTree
    """The sample that stands for the law, if there is one and it is the same at every point."""
    tracked: dict[str, PyTree]
    """What each measure remembers from step to step."""
    costs: dict[str, tuple[Array, Array]]
    """In a timed run, each count so far, as a sum and what rounding added to it."""


class Stop(NamedTuple):
    """A number of samples at which the loop takes the measures. Under trace, it holds arrays."""

    samples: int
    ends_stratum: bool
    is_lasting: bool
    """Whether a longer run would have this checkpoint too."""


class Fed(BlockStream):
    """The stream of a caller who has the samples already, and passes them as its noise."""

    def init(self, key: PRNGKeyArray) -> PyTree:
        return ()

    def noise(self, key: PRNGKeyArray, n: int) -> PyTree:
        raise NotImplementedError("the caller has the samples")

    def advance(self, noise: PyTree, state: PyTree, params: PyTree) -> tuple[PyTree, PyTree]:
        return noise, state


class Cell(eqx.Module):
    """One problem, stream and method, with the measures to take."""

    problem: Problem
    stream: Stream
    method: Method
    measures: dict[str, OutputRule] = eqx.field(default_factory=dict)
    counts_costs: bool = eqx.field(static=True, default=False)

    @property
    def batch_size(self) -> int:
        """The samples that one step counts."""
        return samples_per_step(self.stream)

    @property
    def source(self) -> StreamLike:
        """The stream of single samples."""
        return single_samples(self.stream)

    @property
    def law_stream(self) -> StreamWithLaw:
        """The stream whose `law` defines f."""
        return with_law(self.source)

    @property
    def _step_problem(self) -> Problem:
        problem: Problem = self.problem
        stream: StreamLike = self.stream
        while isinstance(stream, Stacked):
            problem, stream = problem.batched(), stream.unstacked
        return problem

    def _step_costs(self, state: PyTree) -> dict[str, ArrayLike]:
        spent = self.method.step_costs(state)
        return self.stream.costs(spent) if isinstance(self.stream, Stacked) else spent

    @property
    def _step_stream(self) -> BlockStream:
        return as_block_stream(self.method.wrap_stream(self.stream))

    def begin(self, keys: PRNGKeyArray) -> tuple[PyTree, PyTree, PyTree, Array]:
        """The start, the stream's state, an example of a sample, and whether it was projected."""
        params = self.problem.initial(keys[Use.START])
        regularizer, stream = self.problem.regularizer, self._step_stream
        outside = jnp.isposinf(regularizer.value(params))
        params = trees.where(outside, trees.like(regularizer.prox(params, 0.0), params), params)
        state = stream.init(keys[Use.STREAM_START])
        noise = trees.row(stream.noise(keys[Use.EXAMPLE], 1), 0)
        example, _ = _pair(stream.advance(noise, state, params), "stream", "sample")
        return params, state, example, outside

    def prepare(self, params: PyTree, stream_state: PyTree, example: PyTree) -> Carry:
        """The carry before the first sample, without a reference sample."""
        problem = self._step_problem
        state = self.method.init(problem, params, example)
        point, zero = self.method.output(params, state), jnp.zeros((), jnp.float32)
        costs = self._step_costs(state) if self.counts_costs else {}
        return Carry(
            params,
            stream_state,
            state,
            draws={name: Draw.empty(point) for name in self._drawing_rules()},
            memory={name: rule.init() for name, rule in self.measures.items()},
            reference=None,
            tracked={
                name: rule.core.init(problem, point, _plain(example))
                for name, rule in self.measures.items()
            },
            costs=dict.fromkeys(costs, (zero, zero)),
        )

    def resumed(self, params: PyTree, method_state: PyTree, stream_state: PyTree = ()) -> Carry:
        """The carry of a run without measures, from states that the caller keeps."""
        return Carry(params, stream_state, method_state, {}, {}, None, {}, {})

    def noise(self, keys: PRNGKeyArray, chunk: Array | int) -> Noise:
        """The randomness of the steps from `chunk`·CHUNK on. What goes unused is never drawn."""
        stream_noise = chunk_noise(self._step_stream, keys[Use.STREAM], chunk)
        return Noise(stream_noise, *_own_noise(keys, chunk))

    def step(self, noise: Noise, carry: Carry) -> Carry:
        """Draw one sample at the method's query, and give it to the method."""
        problem, method = self._step_problem, self.method
        query = method.query(carry.params, carry.method)
        emitted = self._step_stream.advance(noise.stream, carry.stream, query)
        sample, stream_state = _pair(emitted, "stream", "sample")
        stepped = method.step(problem, noise.key, carry.params, carry.method, sample)
        params, state = _pair(stepped, "method", "params")

        points = self.points(carry)
        draws = {
            name: carry.draws[name].offer(
                points[rule.has(Extrapolated)], method.output_weight(state), noise.uniform
            )
            for name, rule in self._drawing_rules().items()
        }
        tracked = {
            name: rule.core.update(
                problem,
                points[rule.has(Extrapolated)],
                carry.method,
                _plain(sample),
                carry.tracked[name],
            )
            for name, rule in self.measures.items()
        }
        spent = self._step_costs(state) if carry.costs else {}
        costs = {
            name: trees.add_exactly(*total, spent[name]) for name, total in carry.costs.items()
        }
        return Carry(
            params, stream_state, state, draws, carry.memory, carry.reference, tracked, costs
        )

    def points(self, carry: Carry) -> dict[bool, PyTree]:
        """The points that the rules ask for, by whether they are extrapolated."""
        return {
            extrapolated: (self.method.extrapolate if extrapolated else self.method.output)(
                carry.params, carry.method
            )
            for extrapolated in {rule.has(Extrapolated) for rule in self.measures.values()}
        }

    def read(
        self,
        keys: PRNGKeyArray,
        laws: Mapping[str, Law],
        carry: Carry,
        points: dict[bool, PyTree],
        stop: Stop,
        extra_samples: dict[str, Array],
    ) -> tuple[Carry, dict[str, Reading]]:
        """Take every measure, each under its entry of `laws`."""
        readings, memory = {}, {}
        for name, rule in self.measures.items():
            run = self._run(name, keys, laws[name], carry, stop, extra_samples)
            draw = carry.draws[_draw_name(rule)] if rule.draws else None
            point = points[rule.has(Extrapolated)]
            readings[name], memory[name] = rule.read(run, point, draw, carry.memory[name])
        draws = carry.draws | {
            name: carry.draws[name].restart(jnp.asarray(stop.ends_stratum))
            for name, rule in self._drawing_rules().items()
            if rule.stratifies
        }
        return carry._replace(draws=draws, memory=memory), readings

    def floor(
        self,
        name: str,
        keys: PRNGKeyArray,
        law: Law,
        carry: Carry,
        points: dict[bool, PyTree],
        stop: Stop,
        extra_samples: dict[str, Array],
    ) -> Array:
        """The error that an approximate law puts into a measure at the present point.

        The measure is taken again under each of K independent parts of the law's table. A part's
        error is √K times that of the whole, so the spread of the K values shows it.
        """
        rule = self.measures[name]
        point = points[rule.has(Extrapolated)]
        run = self._run(name, keys, law, carry, stop, extra_samples)

        def under_part(index: Array) -> Array:
            def part(params: PyTree) -> tuple[PyTree, Array]:
                return trees.row(replicates(self.law_stream, law, params), index)

            return rule.score(run._replace(law=part), point).value

        count = len(jax.eval_shape(lambda: replicates(self.law_stream, law, point))[1])
        errors = jax.lax.map(under_part, jnp.arange(count)) - rule.score(run, point).value[None]
        return jnp.sqrt(jnp.mean(errors**2, axis=0) / (count - 1))

    def _run(
        self,
        name: str,
        keys: PRNGKeyArray,
        law: Law,
        carry: Carry,
        stop: Stop,
        extra_samples: dict[str, Array],
    ) -> Run:
        return Run(
            problem=self.problem,
            law=law,
            stream=cast(Stream, self.source),
            stream_state=carry.stream,
            method_state=carry.method,
            tracked=carry.tracked[name],
            key=keys[Use.SIDE_BRANCH],
            extra_samples=extra_samples[name],
            **stop._asdict(),
        )

    def _drawing_rules(self) -> dict[str, OutputRule]:
        """One rule for each draw: those that draw the same kind of point share it."""
        return {_draw_name(rule): rule for rule in self.measures.values() if rule.draws}


@cached()
@jax.jit
def _own_noise(keys: PRNGKeyArray, chunk: Array) -> tuple[PRNGKeyArray, Array]:
    method, index = (jax.random.fold_in(keys[use], chunk) for use in (Use.METHOD, Use.INDEX))
    return jax.random.split(method, CHUNK), jax.random.uniform(index, (CHUNK,), jnp.float32)


def _draw_name(rule: OutputRule) -> str:
    name = "stratum" if rule.stratifies else "run"
    return f"{name}, extrapolated" if rule.has(Extrapolated) else name


def _plain(sample: PyTree) -> PyTree:
    return sample.value if isinstance(sample, IndexedSample) else sample


def _pair(result: object, owner: str, first: str) -> tuple[PyTree, PyTree]:
    if not isinstance(result, tuple) or len(result) != 2:
        raise TypeError(f"a {owner}'s step must return ({first}, state); got {result!r:.60}")
    return result
