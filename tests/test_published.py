"""Figures that others have published, on their own data."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import isotrope

# Table 2 of Kessy, Lewin and Strimmer, "Optimal whitening and decorrelation" (2018): cor(zᵢ, xᵢ)
# for the four columns, tr Φ, tr Ψ, max diag ΦΦᵀ and max diag ΨΨᵀ.
KESSY = {
    "zca": [0.7137, 0.9018, 0.8843, 0.5743, 2.9829, 3.0742, 3.1163, 1.9817],
    "pca": [0.8974, 0.8252, 0.0121, 0.1526, 1.2405, 1.8874, 4.2282, 2.8943],
    "cholesky": [0.3760, 0.8871, 0.2700, 1.0000, 1.9368, 2.5331, 3.9544, 2.7302],
    "zca-cor": [0.8082, 0.9640, 0.6763, 0.7429, 2.8495, 3.1914, 1.7437, 1.0000],
    "pca-cor": [0.8902, 0.8827, 0.0544, 0.0754, 1.2754, 1.9027, 4.1885, 2.9185],
}


def four_columns(path):
    return np.loadtxt(path, delimiter=",", skiprows=1, usecols=(1, 2, 3, 4))


def test_the_ufldl_tutorial_in_two_dimensions(reference):
    points = np.loadtxt(reference / "ufldl/pcaData.txt").T
    model = isotrope.fit(points, 1, center=False, ddof=0)
    # The tutorial prints the eigenvalues of XXᵀ, without the 1/m.
    assert_allclose(model.eigenvalues * len(points), [7.29, 0.69], atol=0.005)
    assert model.variance_retained == pytest.approx(0.913, abs=0.0005)


@pytest.mark.parametrize("method", KESSY)
def test_kessys_table_of_iris(reference, method):
    X = four_columns(reference / "iris/iris_R.csv")
    if method == "cholesky":
        Z = isotrope.fit(X[:, ::-1], whiten=method).transform(X[:, ::-1])[:, ::-1]
    else:
        model = isotrope.fit(X, whiten=method)
        Z = model.transform(X)
        if method.startswith("pca"):
            Z *= np.sign(model.components.diagonal())  # The paper's own choice of signs.
    phi = np.cov(Z.T, X.T)[:4, 4:]
    psi = phi / X.std(axis=0, ddof=1)
    figures = [
        *psi.diagonal(),
        phi.trace(),
        psi.trace(),
        *(np.max((m**2).sum(1)) for m in (phi, psi)),
    ]
    assert_allclose(figures, KESSY[method], atol=5e-5, rtol=0)


def test_prcomp_on_usarrests(reference):
    X = four_columns(reference / "tables/usarrests_writecsv.csv")
    rotation = np.array(
        [
            [-0.5358995, 0.4181809, -0.3412327, 0.64922780],
            [-0.5831836, 0.1879856, -0.2681484, -0.74340748],
            [-0.2781909, -0.8728062, -0.3780158, 0.13387773],
            [-0.5434321, -0.1673186, 0.8177779, 0.08902432],
        ]
    )
    model = isotrope.fit(X, scale="std")
    signs = np.sign(model.components[:, 0] * rotation[0])  # R's are arbitrary.
    shares = model.eigenvalues / model.total_variance
    assert_allclose(
        np.sqrt(model.eigenvalues), [1.5748783, 0.9948694, 0.5971291, 0.4164494], atol=5e-8
    )
    assert_allclose(shares, [0.6200604, 0.2474413, 0.0891408, 0.04335752], atol=5e-8)
    assert_allclose(model.components.T * signs, rotation, atol=5e-8)
    assert_allclose(model.transform(X[0]) * signs, [-0.976, 1.12, -0.440, 0.155], atol=5e-3)


def test_the_years_of_a_trade_table_are_carried(reference):
    model = isotrope.fit(reference / "tables/trade_utf16.txt", scale="std")
    assert_allclose(model.eigenvalues, [1.997458059, 0.002541940858], rtol=1e-9)


@pytest.mark.parametrize(
    ("name", "skip", "mean", "std", "stored_error"),
    [
        ("NumAcc1", 45, 10000002, 1, 1e-15),
        ("NumAcc2", 44, 1.2, 0.1, 1e-14),
        # float64 holds these inputs only to half its spacing, which is 6e-11 and 9e-10.
        ("NumAcc3", 43, 1000000.2, 0.1, 6e-10),
        ("NumAcc4", 44, 10000000.2, 0.1, 9e-9),
    ],
)
def test_nist_standard_deviations(reference, name, skip, mean, std, stored_error):
    values = np.loadtxt(reference / f"nist/{name}.dat", skiprows=skip)[:, None]
    for data in (values, iter(np.array_split(values, 3))):
        model = isotrope.fit(data)
        assert_allclose(model.mean, mean, rtol=3e-16)
        assert_allclose(np.sqrt(model.eigenvalues), std, rtol=stored_error)
