"""The entries of theory_values.json. The function `compute_<id>` computes each value."""

import itertools
import json
import math
from pathlib import Path

import numpy as np
import pytest

import catsmooth as cs
from catsmooth import theory

REFERENCE_VALUES = json.loads(Path(__file__).with_name("theory_values.json").read_text())["values"]
CRITERIA = {"LS": "prediction-error", "CV": "least-squares", "KL": "likelihood"}


def build_binary_model(m, delta, model, f):
    kind = {"2.4": "corner", "2.5": "isotropic", "2.6": "centred"}[model]
    return theory.BinaryModel(kind, m, {"1+x+x^2": (1, 1, 1), "exp(x)": math.exp}[f], delta=delta)


def compute_nominal_kernel(levels, w):
    return theory.kernel_matrix(levels, w)[[0, 4]]


def compute_truncated_kernel(levels, w, h):
    return theory.kernel_matrix(levels, w, kernel=cs.AitchisonAitken(radius=h))[0]


def compute_ordinal_kernel(levels, w):
    return {
        "row_normalised_column_sums": theory.kernel_matrix(levels, w, ordered=[0]).sum(axis=1),
        "diagonal_completed": theory.kernel_matrix(
            levels, w, kernel=cs.MatrixKernel.ordinal(levels)
        ),
    }


def compute_nominal_criteria(levels, counts, w):
    table = np.reshape(counts, levels)
    frequencies = np.array(counts)[np.nonzero(counts)] / sum(counts)
    values = {
        key: float(cs.fit_table(table, bandwidth=w, criterion=name).criterion_value)
        for key, name in CRITERIA.items()
    }
    return values | {"KL": values["KL"] + frequencies @ np.log(frequencies)}


def compute_nominal_bandwidths(levels, counts, kernel="aitchison-aitken"):
    table = np.reshape(counts, levels)
    return {
        key: cs.fit_table(table, kernel=kernel, bandwidth="shared", criterion=name).bandwidth[0]
        for key, name in CRITERIA.items()
    }


def compute_pseudo_bayes_bandwidths(levels, counts):
    return compute_nominal_bandwidths(levels, counts, "pseudo-bayes")


def compute_least_squares_minima(levels, counts):
    optimum, uniform_fit = (
        cs.fit_table(np.reshape(counts, levels), bandwidth=w, criterion="prediction-error")
        for w in ("shared", 1)
    )
    return {
        "w_interior": optimum.bandwidth[0],
        "LS_interior": float(optimum.criterion_value),
        "LS_at_1": float(uniform_fit.criterion_value),
    }


def compute_fixed_bandwidth_risk(levels, p, n, w):
    return theory.risk(np.reshape(p, levels), n, w).total


def compute_optimal_bandwidth(levels, p, n):
    return theory.optimal_bandwidth(np.reshape(p, levels), n).bandwidth


def compute_shared_kappa(levels, p):
    limits = theory.first_order(np.reshape(p, levels))
    return {"kappa": limits.kappa, "kappa_KL": limits.kappa_likelihood, "b": limits.bias.ravel()}


def compute_per_variable_kappa(levels, p):
    return theory.first_order(np.reshape(p, levels), bandwidth="each").kappa


def compute_boundary_kappa(levels, p):
    limits = theory.first_order(np.reshape(p, levels), bandwidth="each")
    return {"unconstrained": limits.kappa_unconstrained, "constrained": limits.kappa}


def compute_least_squares_moments(p, n):
    simulation = theory.simulate(
        p, n, kernel="pseudo-bayes", criterion="prediction-error", replications="all"
    )
    return {"bias": simulation.bias, "MSSE": simulation.risk}


def compute_error_distribution(p, x):
    distribution = theory.error_law(p)
    return {
        "nonzero_eigenvalues": distribution.eigenvalues,
        "mean": distribution.mean,
        "variance": distribution.variance,
        "cdf": distribution.cdf(x),
    }


def compute_sample_optimum(levels, p, counts):
    optimum = theory.actual_optimum(np.reshape(p, levels), np.reshape(counts, levels))
    return {"w": optimum.bandwidth, "gain": optimum.gain, "gamma": optimum.gamma}


def compute_centred_risk(theta, n, **spec):
    model = build_binary_model(**spec)
    risk = model.risk(n, theta)
    return {
        "p_by_weight": np.exp(model.log_by_ones),
        "bias2": risk.bias_squared,
        "variance": risk.variance,
        "MSSE": risk.total,
    }


compute_corner_risk = compute_isotropic_risk = compute_isotropic_exp_risk = compute_centred_risk


def compute_optimal_theta(n, **spec):
    optimum = build_binary_model(**spec).optimum(n)
    return {"theta": optimum.theta, "MSSE": optimum.risk}


def compute_high_dimensional_risk(theta, log2_n, **spec):
    risk = build_binary_model(**spec).risk(2**log2_n, theta)
    return {
        "log_bias2": risk.log_bias_squared,
        "log_variance": risk.log_variance,
        "log_MSSE": risk.log_total,
    }


def compute_asymptotic_limit(**inputs):
    return vars(theory.limit(inputs["lambda"]))


def compute_fluctuation_ratios(theta, n, **spec):
    p, w = build_binary_model(**spec).table(), float(cs.from_lambda(theta))
    exact = theory.fluctuation(p, n, w)
    simulation = theory.simulate(p, n, bandwidth=w, replications="all")
    fits = (
        cs.fit_table(table, bandwidth=w, criterion="least-squares") for table in simulation.counts
    )
    residuals = simulation.errors - [float(fit.criterion_value) for fit in fits]
    published_term = (simulation.counts * p).sum(axis=(1, 2)) / n
    return {
        "SSE-MSSE": exact.loss,
        "SSE-CV-T, T=2p'y-|p|^2": exact.cross_validation,
        "SSE-CV-T, T=p'y": simulation.weights
        @ (residuals - published_term) ** 2
        / simulation.risk**2,
    }


def compute_kl_and_weighted_risks(theta, n, **spec):
    p, w = build_binary_model(**spec).table(), float(cs.from_lambda(theta))
    return {
        "MKL": theory.simulate(p, n, bandwidth=w, replications="all").kl_risk,
        "WMSSE": theory.weighted_risk(p, n, w),
    }


def list_representatives(p, m):
    spectrum = theory.spectrum(np.reshape(p, [2] * m))
    return [spectrum.representative(signs) for signs in itertools.product((1, -1), repeat=m)]


def compute_representatives(m, p):
    return {
        "E": theory.spectrum(np.reshape(p, [2] * m)).energies,
        "representatives": [result.by_ones for result in list_representatives(p, m)],
    }


def compute_representative_roughness(m, counts):
    def compute_roughness(table):
        return np.mean([np.abs(np.diff(table, axis=axis)).mean() for axis in range(m)])

    p = np.reshape(counts, [2] * m) / sum(counts)
    return {
        "p": compute_roughness(p),
        "representatives": [
            compute_roughness(result.table()) for result in list_representatives(p, m)
        ],
    }


@pytest.mark.parametrize("entry", REFERENCE_VALUES, ids=lambda entry: entry["id"])
def test_result_matches_reference_value(entry):
    compute_result = globals()[f"compute_{entry['id']}"]
    result = compute_result(**entry["inputs"])
    expected = entry["expected"]
    if not isinstance(expected, dict):
        result, expected = {"value": result}, {"value": expected}
    for name, value in expected.items():
        tolerance = np.where(np.equal(value, 0), 1e-14, entry["rtol"] * np.abs(value))
        assert np.shape(result[name]) == np.shape(value)
        assert np.all(np.abs(np.subtract(result[name], value)) <= tolerance), (name, result[name])
