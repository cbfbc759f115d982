"""Fits and queries on a Dask cluster or a process pool give exactly the local results."""

import logging
import os
import pickle
import signal
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from multiprocessing import get_context

import numpy as np
import pytest
from distributed import Client, LocalCluster
from synthetic import sample_latent_classes

import catsmooth as cs
from catsmooth.cli import main
from catsmooth.compute import remote, workers

ROWS, CLASSES = sample_latent_classes(1100, [2] * 26, concentration=2)
FIT_CASES = {
    "tiles": (ROWS, {"bandwidth": "each"}),
    "histogram": (ROWS, {"bandwidth": "shared"}),
    "gaussian": (np.c_[ROWS @ np.sqrt(np.arange(26)), CLASSES], {"bandwidth": "each"}),
    "autoregressive": (ROWS[:60, :20], {}),
}
CLUSTER_OPTIONS = {
    "threads_per_worker": 1,
    "dashboard_address": None,
    "worker_dashboard_address": "127.0.0.1:0",
    "scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    "silence_logs": logging.CRITICAL,
}


@pytest.fixture(autouse=True)
def distribute_small_jobs(monkeypatch):
    monkeypatch.setattr(workers, "MIN_THREADED_OPERATIONS", 0)


@pytest.fixture(scope="module")
def cluster_client():
    with (
        LocalCluster(n_workers=2, host="127.0.0.1", **CLUSTER_OPTIONS) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def client(cluster_client):
    cluster_client.wait_for_workers(2, timeout=60)
    return cluster_client


@pytest.fixture
def sent_payloads(monkeypatch):
    """Record the chunks of shared data that any client submits."""
    payloads, submit = [], Client.submit

    def record_payload(self, function, *arguments, **options):
        if "bytes" in options["key"][0]:
            payloads.append(arguments[0].value)
        return submit(self, function, *arguments, **options)

    monkeypatch.setattr(Client, "submit", record_payload)
    return payloads


@cache
def fit_locally(name):
    """Return the bandwidths and the scores of the first 40 rows, computed with no executor."""
    rows, options = FIT_CASES[name]
    estimate = cs.fit(rows, **options)
    return estimate.bandwidth, estimate.logpmf(rows[:40])


def assert_same_as_local(name, executor, **extra_options):
    rows, options = FIT_CASES[name]
    expected_bandwidth, expected_scores = fit_locally(name)
    distributed = cs.fit(rows, executor=executor, **options, **extra_options)
    assert distributed.bandwidth == expected_bandwidth
    assert np.array_equal(distributed.logpmf(rows[:40], executor=executor), expected_scores)


@pytest.mark.parametrize("name", FIT_CASES)
def test_cluster_matches_local_fit(name, client, sent_payloads):
    assert_same_as_local(name, client)
    assert sent_payloads


def test_client_executor_matches_local_fit(client):
    assert_same_as_local("histogram", client.get_executor(pure=False))


def test_large_payload_is_sent_in_chunks(client, sent_payloads, monkeypatch):
    monkeypatch.setattr(remote, "_MESSAGE_BYTES", 5000)
    assert_same_as_local("histogram", client)
    assert max(map(len, sent_payloads)) == 5000


def test_adaptive_cluster_scales_up_from_zero_workers():
    with (
        LocalCluster(n_workers=0, processes=False, protocol="inproc", **CLUSTER_OPTIONS) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        cluster.adapt(minimum=0, maximum=1, interval="50ms")
        assert not client.nthreads()
        assert_same_as_local("histogram", client)


def test_process_pool_matches_local_fit():
    with ProcessPoolExecutor(2, mp_context=get_context("spawn")) as pool:
        for name in FIT_CASES:
            assert_same_as_local(name, pool)


def test_rows_are_sent_once_and_not_with_each_task(client, sent_payloads, monkeypatch):
    task_sizes, original_map = [], client.map

    def record_task_sizes(function, batches, **options):
        task_sizes.extend(len(pickle.dumps((batch, options["run_batch"]))) for batch in batches)
        return original_map(function, batches, **options)

    monkeypatch.setattr(client, "map", record_task_sizes)
    cs.fit(ROWS, bandwidth="each", executor=client)
    assert len(sent_payloads) == 1
    assert len(task_sizes) > 20
    assert max(task_sizes) < 1500 < ROWS.size / 10


@pytest.mark.parametrize("bandwidth", [0.3, np.linspace(0.1, 0.5, 26)], ids=["shared", "each"])
def test_repeated_queries_send_rows_once(bandwidth, client, sent_payloads):
    estimate = cs.fit(ROWS, bandwidth=bandwidth)
    for start in (0, 50, 100):
        estimate.logpmf(ROWS[start : start + 50], executor=client)
    assert len(sent_payloads) == 1
    assert pickle.loads(pickle.dumps(estimate)).bandwidth == estimate.bandwidth


@pytest.mark.parametrize("name", ["tiles", "autoregressive"])
def test_payload_excludes_caches(name):
    rows, options = FIT_CASES[name]
    estimate = cs.fit(rows, **options)
    density = estimate.model.density
    cold_size = len(remote.SerializedPayload.from_object(density).data)
    estimate.logpmf(rows), estimate.table(0, 1), estimate.sample(5)
    warm_size = len(remote.SerializedPayload.from_object(density).data)
    assert warm_size < 1.1 * cold_size < len(pickle.dumps(density))


def test_cli_scheduler_option_matches_local_run(
    client, sent_payloads, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    header = ",".join(f"q{index}" for index in range(26)) + ",class"
    np.savetxt("rows.csv", np.c_[ROWS, CLASSES][:150], "%d", ",", header=header, comments="")
    for command in (
        "fit rows.csv --bandwidth shared -o model",
        "score model rows.csv",
        "classify rows.csv rows.csv --target class --folds 0",
    ):
        results = []
        for scheduler_options in ([], ["--scheduler", client.scheduler.address]):
            sent_payloads.clear()
            assert main([*command.split(), *scheduler_options]) == 0
            assert bool(sent_payloads) == bool(scheduler_options)
            results.append((capsys.readouterr().out, (tmp_path / "model").read_bytes()))
        assert results[0] == results[1]


@pytest.mark.parametrize(("name", "kill_count"), [("autoregressive", 1), ("tiles", 2)])
def test_fit_recovers_from_killed_workers(name, kill_count, client):
    """Killing both workers loses every copy of the rows on the cluster."""
    process_ids = list(client.run(os.getpid).values())[:kill_count]

    def kill_workers(stage, fraction):
        while process_ids and 0 < fraction < 1:
            os.kill(process_ids.pop(), signal.SIGKILL)

    assert_same_as_local(name, client, progress=kill_workers)
    assert not process_ids
