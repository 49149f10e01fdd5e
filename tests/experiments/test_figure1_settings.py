"""The verdicts of the map of Figure 1's settings, on errors whose order is known."""

import dataclasses

import jax
import numpy as np
import pytest
import scipy.optimize
import xarray as xr

from depjax.experiments.common import load
from depjax.experiments.figure1_settings import (
    DampedSMM,
    RoughCoding,
    answer,
    at_equal_times,
    judge,
    step_seconds,
    table,
    touches,
)

SETTINGS = {
    "tuning_seeds": 2,
    "floor": 1e-3,
    "ranges": {"AdaGrad": [0.1, 1], "PSGD": [0.01, 1]},
    "scales": {"1": 1, "1/4": 0.25},
}
SHARED = xr.DataArray(np.linspace(0, 0.5, 8), coords={"seed": range(8)})
"""What a seed adds to every method. It is larger than any gap, so only pairing resolves one."""


def errors(by_c, shared=SHARED):
    values = xr.DataArray(by_c, coords={"c": [0.25, 1, 4, 16]}) if np.ndim(by_c) else by_c
    return (shared + values).expand_dims(samples=[100], axis=-1)


def test_a_scale_of_the_loss_moves_the_range_of_psgd_and_not_that_of_adagrad():
    found = judge(
        {
            "AdaGrad": errors([0.5, 0.3, 0.25, 0.5]),
            "PSGD": errors([0.4, 0.2, 0.1, 0.5]),
            "SMM": errors(0.35),
        },
        SETTINGS,
    ).squeeze("horizon")
    assert found["leader"].values.tolist() == ["PSGD", "AdaGrad", "PSGD"]
    assert found["on_edge"].values.tolist() == [True, True, False]
    assert table(found, ["AdaGrad", "PSGD", "SMM"]).rows[1][1:] == [1, 0, 0, 0, 1, 1]


def test_the_seeds_that_tune_do_not_judge():
    lucky = errors([0.3, 0.3, 0.1, 0.3])
    lucky.loc[{"seed": [0, 1], "c": 16}] -= 0.25
    found = judge({"AdaGrad": lucky, "PSGD": errors([0.29] * 4)}, SETTINGS).sel(scale="wide")
    assert (found["leader"].item(), found["resolved"].item()) == ("PSGD", True)


def test_a_lead_must_be_resolved_against_every_method():
    noisy = errors(0.21, SHARED + 0.1 * (-1) ** np.arange(8))
    found = judge({"AdaGrad": errors([0.2] * 4), "PSGD": errors([0.4] * 4), "SMM": noisy}, SETTINGS)
    assert (found["leader"] == "AdaGrad").all()
    assert found["ahead"].all()
    assert not found["resolved"].any()


def test_errors_below_the_floor_give_no_lead():
    tiny = {"AdaGrad": errors([1e-5] * 4, 0 * SHARED), "PSGD": errors([1e-4] * 4, 0 * SHARED)}
    assert not judge(tiny, SETTINGS)["resolved"].any()


def test_the_published_order_needs_a_lead_that_the_sparser_networks_lack():
    def found(sparse):
        adagrad = xr.concat([errors([0.3] * 4), errors([sparse] * 4)], "reading")
        both = {"AdaGrad": adagrad, "PSGD": errors([0.4, 0.2, 0.1, 0.5]) + 0 * adagrad}
        verdicts = judge(both, SETTINGS).assign_coords(reading=["dense", "sparse"])
        return answer(verdicts.expand_dims(l1=[0.0]), {"dense": ["sparse"]})

    assert "1 of 3 cells, and with wide ranges in 0 of 1." in found(0.3)
    assert found(0.3).endswith("as published, in 0 of 3.")
    assert found(0.4).endswith("as published, in 1 of 3.")


def test_a_change_to_one_method_leaves_the_others_alone():
    assert touches('methods."Heavy ball".beta=0.1', "Heavy ball")
    assert not touches('methods."Heavy ball".beta=0.1', "PSGD")
    assert touches("problem.rank=3", "PSGD")


def test_a_slower_method_is_read_earlier_and_a_faster_one_stops_at_the_last_subgraph():
    falling = xr.DataArray([1.0, 0.5, 0.0], {"samples": [0, 50, 100]})
    seconds = {"PSGD": xr.DataArray([0.5, 1, 2], {"c": [1, 2, 3]}), "SMM": xr.DataArray(4.0)}
    curves = {"PSGD": falling.expand_dims(c=[1, 2, 3]), "SMM": falling}
    found = at_equal_times(curves, seconds, [80])
    np.testing.assert_allclose(found["PSGD"].sel(samples=80), [0, 0.2, 0.6], atol=1e-12)
    assert found["SMM"].sel(samples=80).item() == pytest.approx(0.8)


@pytest.mark.slow
def test_a_step_is_timed_for_each_penalty_and_constant():
    config = load("figure1_settings", True, ["samples=30", "checkpoints=[30]"])
    config = dataclasses.replace(config, methods={"PSGD": config.methods["PSGD"]})
    seconds = step_seconds(config)["PSGD"]
    assert dict(seconds.sizes) == {"l1": 3, "c": 10} and np.isfinite(seconds).all()


ATOMS, ROW = np.array([[0.6, 0.0], [0.8, 0.6], [0.0, 0.8]]), np.array([1.0, 1.0, 0.5])


def test_rough_codes_start_from_a_gradient_step_and_end_at_the_exact_code():
    def code(steps):
        return RoughCoding(steps, features=3, rank=2).training_codes(ATOMS, ROW)[0]

    np.testing.assert_allclose(code(1), ROW @ ATOMS / 1.48, rtol=1e-6)
    np.testing.assert_allclose(code(100), scipy.optimize.nnls(ATOMS, ROW)[0], rtol=1e-5)


def test_damped_smm_divides_by_one_more_than_the_usage():
    problem, method, atom = RoughCoding(1, features=3, rank=1), DampedSMM(), ATOMS[:, 0]
    start = np.float32(atom[:, None])
    found, _ = jax.jit(method.step)(problem, None, start, method.init(problem, start, ROW), ROW)
    moved = atom + 1.4 * (ROW - 1.4 * atom) / (1.4**2 + 1)  # the code is 1.4
    np.testing.assert_allclose(found[:, 0], moved / np.linalg.norm(moved), rtol=1e-5)
