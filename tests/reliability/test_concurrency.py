"""A fitted model can be shared between threads and processes."""

import json
import multiprocessing
import pickle
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from saved_models import CURRENT_FORMAT_DIRECTORY, MODEL_FACTORIES, compute_predictions

import catsmooth as cs
from catsmooth.compute import workers

MODEL_NAMES = [
    name for name in MODEL_FACTORIES if not name.endswith(("-0", "conditional", "ordinal", "bayes"))
]


def collect_results(model, queries):
    """Return predictions, and for an estimate also a table and a sample, as one flat array."""
    results = [compute_predictions(model, queries)]
    if isinstance(model, cs.Estimate):
        results += [model.table("a", "c").probability, model.sample(10, random_state=0)["c"]]
    return np.concatenate([np.ravel(result).astype(float) for result in results])


@pytest.fixture(params=MODEL_NAMES)
def case(request, monkeypatch):
    """Return a model with empty caches, its queries, and the results from a separate copy."""
    monkeypatch.setattr(workers, "MIN_THREADED_OPERATIONS", 0)
    path = CURRENT_FORMAT_DIRECTORY / f"{request.param}.model"
    queries = json.loads(path.with_suffix(".json").read_text())["queries"]
    return cs.load(path), queries, collect_results(cs.load(path), queries)


def test_concurrent_queries_on_cold_caches_match_serial_results(case):
    model, queries, expected = case
    barrier, switch_interval = threading.Barrier(4), sys.getswitchinterval()

    def run_queries(_):
        barrier.wait()
        return collect_results(model, queries)

    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            for actual in pool.map(run_queries, range(4)):
                np.testing.assert_allclose(actual, expected, rtol=1e-12)
    finally:
        sys.setswitchinterval(switch_interval)


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux forks safely.")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_fork_while_blas_lock_is_held_does_not_deadlock(case):
    model, queries, expected = case
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(
        target=lambda: sender.send(collect_results(model, queries)), daemon=True
    )
    with workers.limit_blas_threads(), workers._blas.lock:
        child.start()
    assert receiver.poll(60)
    np.testing.assert_allclose(receiver.recv(), expected, rtol=1e-12)
    child.join()


def test_pickle_round_trips_with_cold_and_warm_caches(case):
    model, queries, expected = case
    for _ in range(2):
        copy = pickle.loads(pickle.dumps(model))
        np.testing.assert_allclose(collect_results(copy, queries), expected, rtol=1e-12)
        collect_results(model, queries)
