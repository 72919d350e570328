import numpy as np
import pytest
from scipy.special import expit

from ase_uflow._utils.jit import compiler
from ase_uflow._utils.jit.compiler import Arguments, Kernel, declare_floats
from ase_uflow._utils.jit.operations import compute_sigmoid, multiply_rows, pack_matrix
from ase_uflow.potentials.splines import INTERVAL_COUNT, SAMPLE_FRACTIONS, SplineLookup, fit_spline

SIGNATURE = {"inputs": declare_floats(), "weights": declare_floats(), "outputs": declare_floats()}


def run_kernel(emit_body, inputs, output_shape, weights=()):
    outputs = np.zeros(output_shape, np.float32)
    arrays = {"inputs": inputs, "weights": weights, "outputs": outputs}
    arguments = Arguments(SIGNATURE, **{name: np.asarray(array, np.float32).ravel() for name, array in arrays.items()})
    Kernel(emit_body, SIGNATURE, 8)(arguments)
    return outputs


def emit_sigmoid(builder, arguments):
    for index in builder.loop_vectors(800):
        arguments.outputs.store(index, compute_sigmoid(arguments.inputs.load(index)))


def test_compute_sigmoid_matches_scipy():
    inputs = np.append(np.linspace(-40, 40, 798), [-np.inf, 1e30])
    np.testing.assert_allclose(run_kernel(emit_sigmoid, inputs, 800), expit(inputs), rtol=3e-6, atol=1e-12)


@pytest.mark.parametrize("panel_width", [8, 32])
def test_multiply_rows_matches_numpy(panel_width):
    rng = np.random.default_rng(0)
    rows, matrix = rng.normal(size=(12, 20)), rng.normal(size=(20, 64))

    def emit_body(builder, arguments):
        inputs, outputs = arguments.inputs.reshape(20), arguments.outputs.reshape(64)
        for row, column, product in multiply_rows(builder, inputs, 12, arguments.weights, matrix.shape, panel_width):
            outputs[row].store(column, product)

    product = run_kernel(emit_body, rows, (12, 64), pack_matrix(matrix, panel_width))
    np.testing.assert_allclose(product, rows @ matrix, atol=1e-5)


def test_spline_lookup_interpolates_and_clamps_to_table():
    frequencies, fractions = np.arange(1, 9), np.array([0, 0.3217, 1, np.nan, -2, np.inf])

    def emit_body(builder, arguments):
        for row in builder.loop(len(fractions)):
            spline = SplineLookup(builder, arguments.weights.reshape(8), arguments.inputs[row])
            arguments.outputs.store(row * 16, spline.compute_value(0))
            arguments.outputs.store(row * 16 + 8, spline.compute_slope(0) * INTERVAL_COUNT)

    table = fit_spline(np.sin(SAMPLE_FRACTIONS * frequencies))
    outputs = run_kernel(emit_body, fractions * INTERVAL_COUNT, (len(fractions), 2, 8), table)
    phases = np.outer([0, 0.3217, 1, 0, 0, 1], frequencies)
    np.testing.assert_allclose(outputs[:, 0], np.sin(phases), atol=2e-6)
    np.testing.assert_allclose(outputs[:, 1], frequencies * np.cos(phases), atol=1e-4)


@pytest.mark.parametrize("array", [np.zeros(4), np.zeros((2, 2), np.float32), np.zeros(4, np.float32)[::2]])
def test_arguments_rejects_wrong_type_or_layout(array):
    with pytest.raises(TypeError):
        Arguments(SIGNATURE, inputs=array)


def test_kernel_reuses_cached_code_and_replaces_corrupt_code(tmp_path, monkeypatch):
    monkeypatch.setenv("ASE_UFLOW_CACHE_DIR", str(tmp_path))
    expected = run_kernel(emit_sigmoid, np.ones(800), 800)
    (path,) = tmp_path.glob("kernels/*")
    path.write_bytes(path.read_bytes()[:100])
    np.testing.assert_array_equal(run_kernel(emit_sigmoid, np.ones(800), 800), expected)
    monkeypatch.setattr(compiler, "write_cache_entry", lambda *arguments: pytest.fail("compiled again"))
    np.testing.assert_array_equal(run_kernel(emit_sigmoid, np.ones(800), 800), expected)
