"""The base class of every method that is built around another method."""

from jaxtyping import ArrayLike, PRNGKeyArray, PyTree

from depjax.base import Method, Stream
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

    def inner_state(self, state: PyTree) -> PyTree:
        """The part of this method's state that belongs to the inner method."""
        return state

    def init(self, problem: Problem, params: PyTree, sample: PyTree) -> PyTree:
        return self.inner.init(problem, params, sample)

    def step(
        self, problem: Problem, key: PRNGKeyArray, params: PyTree, state: PyTree, sample: PyTree
    ) -> tuple[PyTree, PyTree]:
        return self.inner.step(problem, key, params, state, sample)

    def query(self, params: PyTree, state: PyTree) -> PyTree:
        return self.inner.query(params, self.inner_state(state))

    def output(self, params: PyTree, state: PyTree) -> PyTree:
        return self.inner.output(params, self.inner_state(state))

    def step_costs(self, state: PyTree) -> dict[str, ArrayLike]:
        return self.inner.step_costs(self.inner_state(state))

    def output_weight(self, state: PyTree) -> ArrayLike:
        return self.inner.output_weight(self.inner_state(state))

    def extrapolate(self, params: PyTree, state: PyTree) -> PyTree:
        return self.inner.extrapolate(params, self.inner_state(state))

    def wrap_stream(self, stream: Stream) -> Stream:
        return self.inner.wrap_stream(stream)

    def check(self, problem: Problem) -> None:
        self.inner.check(problem)

    def check_horizon(self, steps: int) -> None:
        self.inner.check_horizon(steps)
