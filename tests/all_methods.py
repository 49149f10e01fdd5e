"""Every built-in method in one small sweep. Run as a script, it saves their results."""

import sys

import numpy as np

import depjax as dj
from depjax import methods

RATES = dj.Axis("c", [0.1, 0.15, 0.2, 0.3])
TIMES = dj.Axis("m", [2, 4])


def every_method():
    sgd, curvature = (
        dj.Gradient(dj.sgd, learning_rate=dj.InverseSqrt(RATES)),
        RATES.map(lambda c: 1 / c),
    )
    return {
        "Gradient": sgd,
        "adagrad_norm": dj.Gradient(dj.adagrad_norm, learning_rate=RATES),
        "heavy_ball": dj.Gradient(dj.heavy_ball, learning_rate=dj.InverseSqrt(RATES), beta=0.5),
        "MiniBatch": methods.MiniBatch(sgd, 4),
        "DataDrop": methods.DataDrop(sgd, 3),
        "RandomizedBatching": methods.RandomizedBatching(sgd, 2, cap=4),
        "MLMC": methods.MLMC(sgd, cap=4),
        "Replay": methods.Replay(sgd, 8),
        "ReverseReplay": methods.ReverseReplay(sgd, 4, gap=1),
        "Averaged": methods.Averaged(sgd, start=20),
        "Romberg": methods.Romberg(methods.Averaged(sgd)),
        "Local": methods.Local(sgd, period=3, corrected=True),
        "MCSAG": methods.MCSAG(RATES),
        "RMISO": methods.RMISO(curvature),
        "SRMM": methods.SRMM(curvature),
        "SMM": methods.SMM(RATES),
        "ProxLinear": methods.ProxLinear(dj.InverseSqrt(RATES)),
    }


def sweep_of(method, seeds):
    problem = dj.QuarticBox()
    stream = dj.Refresh(problem.states, TIMES)
    if isinstance(method, methods.SMM):
        problem = dj.problems.DictionaryLearning(features=3, rank=2, l2=0.1)
        stream = dj.Refresh(np.random.default_rng(0).random((5, 3)), TIMES)
    if isinstance(method, methods.Local):
        stream = dj.streams.Parallel(stream, 3)
    if isinstance(method, methods.ProxLinear):
        problem = dj.problems.Composite(lambda w, x: w @ x[1:] - x[0], np.zeros(2), 0.7, dj.Ball(1))
        stream = dj.Refresh(np.random.default_rng(0).normal(size=(5, 3)), 4)
    measures = {"point": dj.theory.Parameters(), "f": dj.RandomIterate(dj.Objective())}
    result = dj.sweep(problem, stream, {"a": method}, measures, seeds=seeds, samples=300)
    return result["a"].to_dataset()


if __name__ == "__main__":
    found = {name: sweep_of(method, int(sys.argv[2])) for name, method in every_method().items()}
    np.savez(sys.argv[1], **{f"{k} {m}": x[m] for k, x in found.items() for m in ("point", "f")})
