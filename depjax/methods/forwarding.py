"""The base class of every method that is built around another method."""

from jaxtyping import ArrayLike

from depjax.base import Key, Method, Params, Sample, State, Stream
from depjax.problems import Problem


class Forwarding(Method):
    """A method that passes every member of the `Method` protocol on to an inner method.

    A subclass stores the inner method in a field called `method`, or overrides `inner`. It then
    overrides only the members that it changes. A subclass that adds state of its own writes
    `init` and `step`, and overrides `inner_state` to say where the inner method's state is.
    """

    @property
    def inner(self) -> Method:
        """The method that this one is built around."""
        return self.method  # type: ignore[attr-defined]

    def inner_state(self, state: State) -> State:
        """The part of this method's state that belongs to the inner method."""
        return state

    def init(self, problem: Problem, params: Params, sample: Sample) -> State:
        return self.inner.init(problem, params, sample)

    def step(
        self, problem: Problem, key: Key, params: Params, state: State, sample: Sample
    ) -> tuple[Params, State]:
        return self.inner.step(problem, key, params, state, sample)

    def query(self, params: Params, state: State) -> Params:
        return self.inner.query(params, self.inner_state(state))

    def output(self, params: Params, state: State) -> Params:
        return self.inner.output(params, self.inner_state(state))

    def step_costs(self, state: State) -> dict[str, ArrayLike]:
        return self.inner.step_costs(self.inner_state(state))

    def output_weight(self, state: State) -> ArrayLike:
        return self.inner.output_weight(self.inner_state(state))

    def extrapolate(self, params: Params, state: State) -> Params:
        return self.inner.extrapolate(params, self.inner_state(state))

    def wrap_stream(self, stream: Stream) -> Stream:
        return self.inner.wrap_stream(stream)

    def check(self, problem: Problem) -> None:
        self.inner.check(problem)

    def check_horizon(self, steps: int, samples_per_step: int) -> None:
        self.inner.check_horizon(steps, samples_per_step)
