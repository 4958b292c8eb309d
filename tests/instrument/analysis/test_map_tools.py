import warnings
from dataclasses import replace

import numpy as np
import pytest
import spectral
from scipy.optimize import nnls

from instrument.analysis import RegionSpectrum, compute_map, compute_region_spectrum, get_map_tools
from instrument.analysis.bands import AnalysisError
from instrument.analysis.nnls import NonnegativeSolver
from instrument.core.cube import Cube
from tests.support.analysis_cubes import (
    MATERIALS,
    STRIPE_REGIONS,
    WAVELENGTHS_NM,
    create_cube,
    create_stripes,
)

with warnings.catch_warnings(action="ignore"), np.printoptions():
    import colour

NDVI = "(R640 - R520) / (R640 + R520)"
ENDMEMBERS = np.array(list(MATERIALS.values()))
LIBRARY = [RegionSpectrum(name, WAVELENGTHS_NM, mean, "") for name, mean in MATERIALS.items()]
ABUNDANCES = np.random.default_rng(1).dirichlet([0.4] * 3, (30, 40))
MIXTURES = create_cube(ABUNDANCES @ ENDMEMBERS, std=0.01)


def select_bands(cube, low_nm, high_nm):
    bands = (cube.wavelengths_nm >= low_nm) & (cube.wavelengths_nm <= high_nm)
    return Cube(cube.values[..., bands], cube.wavelengths_nm[bands], cube.unit)


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("R640", 640),
        ("r642.5 - R400", 242.5),
        ("R[600:650]", 625),
        ("-R500^2 / 1e3 + 2 * max(R410, 003)", 570),
        ("log10(R500 * 2) \N{MINUS SIGN} sqrt(R400)", -17),
        ("1 / (R500 - R500)", np.nan),
        ("R500 * 9^9^9", np.nan),
    ],
)
def test_formula_values(formula, expected):
    values = compute_map("index", create_cube(WAVELENGTHS_NM[None, None]), formula=formula).values
    assert values[0, 0] == pytest.approx(expected, rel=1e-6, nan_ok=True)


@pytest.mark.parametrize(
    "formula",
    [
        *("", "2", "R640 +", "R640 R520", "R900", "R[500:900]", "B12", "sqrt", "max(R500)"),
        *("R500.real", "open('x')", "R500 if 1 else 2", "R500, 2", "sqrt(*R500)", "R500 // 2"),
        *("R500(2)", "term0", "(" * 190 + "R500", "R500+" * 100 + "1"),
    ],
)
def test_invalid_formula_is_rejected(formula):
    with pytest.raises(AnalysisError):
        compute_map("index", MIXTURES, formula=formula)


@pytest.mark.parametrize(
    ("tool", "parameters"),
    [
        ("index", {"formula": NDVI}),
        ("index", {"formula": "R[600:660] / R545"}),
        ("absorbance", {"wavelength_nm": 550}),
    ],
)
def test_pixel_std_matches_the_scatter_of_noise(tool, parameters):
    cube = create_cube(np.tile(MATERIALS["leaf"], (60, 60, 1)), std=0.004)
    result = compute_map(tool, cube, **parameters)
    assert np.median(result.std) == pytest.approx(result.values.std(), rel=0.05)


@pytest.mark.parametrize(
    ("tool", "parameters"), [("index", {"formula": NDVI}), ("lab", {}), ("unmix", {})]
)
def test_region_uncertainty_matches_monte_carlo(tool, parameters):
    cube = create_cube(np.tile(ENDMEMBERS.mean(axis=0), (6, 6, 1)), std=0.02)
    result = compute_map(tool, cube, library=LIBRARY, **parameters)
    spectrum = compute_region_spectrum(cube, "a=0:6,0:6")
    covariance = spectrum.estimate.covariance
    samples = np.random.default_rng(0).multivariate_normal(spectrum.mean, covariance, 4000)
    errors = [value.std_error for value in result.evaluate_spectrum(spectrum)]
    assert errors == pytest.approx(result.transform(samples).std(axis=0), rel=0.05)


def test_angles_and_classes_agree_with_spectral_python():
    expected = np.degrees(spectral.spectral_angles(MIXTURES.values.astype(float), ENDMEMBERS))
    angles = compute_map("angle", MIXTURES, library=LIBRARY[1:]).values
    np.testing.assert_allclose(angles, expected[..., 1], atol=0.01)
    result = compute_map("classify", MIXTURES, library=LIBRARY, max_angle_deg=12)
    labels = np.where(expected.min(axis=2) <= 12, expected.argmin(axis=2) + 1, 0)
    assert np.array_equal(result.values, labels)
    assert [entry.name for entry in result.classes] == ["Unclassified", *MATERIALS]
    assert [entry.pixel_count for entry in result.classes] == np.bincount(labels.ravel()).tolist()


def test_classification_ignores_shading_and_separates_greys():
    spectra = [0.3 * MATERIALS["leaf"], *(np.full(31, level) for level in (0.8, 0.25, 0, np.nan))]
    greys = [RegionSpectrum(f"{v}", WAVELENGTHS_NM, np.full(31, v), "") for v in (0.2, 0.9)]
    result = compute_map("classify", create_cube([spectra]), library=[LIBRARY[0], *greys])
    assert result.values.tolist() == [[1, 3, 2, 0, 0]]


def test_classification_separates_similar_regions_under_correlated_noise():
    rng, slope = np.random.default_rng(3), np.linspace(-1, 1, 31)
    values = np.tile(MATERIALS["sky"], (40, 40, 1))
    values[:, 20:] += 0.01 * (slope + slope**2)  # about 1 degree from the left half
    cube = create_cube(values + 0.02 * rng.normal(size=(40, 40, 1)) * slope, std=0.002)
    regions, expected = ["0:20,0:20", "0:20,20:40"], np.repeat([1, 2], 20)
    assert (compute_map("classify", cube, regions).values[20:] == expected).mean() > 0.99
    assert (compute_map("classify", cube, regions, tie_angle_deg=0).values == expected).mean() < 0.9


def test_angle_skips_missing_bands():
    values = np.tile(MATERIALS["leaf"], (10, 10, 1))
    values[..., 0], values[0, 0, 10:20], values[0, 1, 3:] = np.nan, np.nan, np.nan
    result = compute_map("angle", create_cube(values), library=LIBRARY)
    assert result.values[0, :3] == pytest.approx([0, np.nan, 0], abs=0.05, nan_ok=True)
    assert result.warnings == ("1 of the 31 bands lack values and are left out.",)


def test_unmixing_recovers_abundances_and_residual():
    result = compute_map("unmix", MIXTURES, library=LIBRARY)
    assert np.abs(result.values - ABUNDANCES).max() < 0.05 and result.values.min() == 0
    assert np.median(result.auxiliary_layers["residual"].values) == pytest.approx(0.0095, rel=0.05)
    with pytest.raises(AnalysisError, match="combination of the others"):
        compute_map("unmix", MIXTURES, library=[*LIBRARY, replace(LIBRARY[0], name="copy")])


@pytest.mark.parametrize("count", [1, 3, 7, 12])
def test_nonnegative_solver_matches_scipy(count):
    rng = np.random.default_rng(count)
    centres_nm = np.linspace(420, 680, count)[:, None]
    endmembers = 0.1 + np.exp(-0.5 * ((WAVELENGTHS_NM - centres_nm) / 30) ** 2)
    spectra = rng.normal(0.2, 0.5, (300, count)) @ endmembers + rng.normal(0, 0.05, (300, 31))
    expected = np.transpose([nnls(endmembers.T, spectrum)[0] for spectrum in spectra])
    solution = NonnegativeSolver(endmembers).solve_spectra(spectra.astype(np.float32))
    np.testing.assert_allclose(solution, expected, atol=2e-3)


def test_pca_agrees_with_spectral_python():
    cube = replace(MIXTURES, values=MIXTURES.values + 100)
    components = spectral.principal_components(cube.values.astype(float))
    expected = np.real(components.reduce(num=2).transform(cube.values.astype(float)))
    result = compute_map("pca", cube, component_count=2)
    signs = np.sign((result.values * expected).sum(axis=(0, 1)))
    np.testing.assert_allclose(result.values, expected * signs, atol=2e-4)
    assert result.details["variances"] == pytest.approx(components.eigenvalues[:2].real, rel=1e-4)


def test_kmeans_finds_the_materials():
    labels = compute_map("kmeans", create_cube(create_stripes(), 0.02), cluster_count=3).values
    assert np.array_equal(labels, np.repeat(labels[0, ::16], 16)[None].repeat(24, axis=0))
    assert sorted(labels[0, ::16]) == [1, 2, 3]


@pytest.mark.parametrize("illuminant", ["D65", "A"])
def test_colours_agree_with_colour_science(illuminant):
    spectra = np.random.default_rng(2).dirichlet([0.3] * 3, 40) @ ENDMEMBERS
    spectra *= np.geomspace(0.01, 1.3, 40)[:, None]
    with warnings.catch_warnings(action="ignore"):
        xyz = [
            colour.sd_to_XYZ(
                colour.SpectralDistribution(spectrum, WAVELENGTHS_NM),
                illuminant=colour.SDS_ILLUMINANTS[illuminant],
            )
            for spectrum in (*spectra, np.ones(31))
        ]
    expected = colour.XYZ_to_Lab(np.divide(xyz[:-1], 100), colour.XYZ_to_xy(xyz[-1]))
    cube = create_cube(spectra[None])
    result = compute_map("lab", cube, illuminant=illuminant)
    np.testing.assert_allclose(result.values[0], expected, atol=0.1)
    assert not result.warnings
    for column in (5, 25, 39):
        differences = compute_map("delta-e", cube, [f"0,{column}"], illuminant=illuminant).values
        lab = result.values[0].astype(float)
        np.testing.assert_allclose(differences[0], colour.delta_E(lab, lab[column]), atol=2e-3)


def test_colour_is_qualified_or_refused_by_coverage_and_unit():
    (warning,) = compute_map("lab", select_bands(MIXTURES, 450, 650)).warnings
    assert warning.startswith("Approximate colour") and "450 to 650 nm" in warning
    with pytest.raises(AnalysisError, match="500 to 700 nm"):
        compute_map("lab", select_bands(MIXTURES, 500, 700))
    for tool in ("lab", "absorbance"):
        with pytest.raises(AnalysisError, match="needs reflectance"):
            compute_map(tool, replace(MIXTURES, unit="counts/ms"))


def test_absorbance_of_ratios_and_per_cent():
    values = np.array([[[0.1], [1], [0]]]) * np.ones(31)
    for cube in (create_cube(values), create_cube(100 * values, unit="%")):
        result = compute_map("absorbance", cube, wavelength_nm=500)
        assert result.values[0] == pytest.approx([1, 0, np.nan], abs=1e-6, nan_ok=True)


@pytest.mark.parametrize(
    "parameters", [{"cluster_count": 1}, {"cluster_count": 2.5}, {"cluster_count": "3"}, {"k": 3}]
)
def test_invalid_parameter_is_rejected_by_name(parameters):
    with pytest.raises(AnalysisError, match=next(iter(parameters))):
        compute_map("kmeans", MIXTURES, **parameters)


@pytest.mark.parametrize("tool", get_map_tools())
@pytest.mark.parametrize("case", ["nan", "zero", "one pixel", "one band", "holes"])
def test_degenerate_cubes_give_a_map_or_a_message(tool, case):
    cube, regions = create_cube(create_stripes(), 0.01), STRIPE_REGIONS
    if case in ("nan", "zero"):
        cube.values[:] = np.nan if case == "nan" else 0
    elif case == "holes":
        cube.values[:2], cube.values[..., 7], cube.values[5, 5, 9] = np.nan, np.nan, np.inf
    else:
        cube = (
            create_cube(cube.values[:1, :1])
            if case == "one pixel"
            else select_bands(cube, 640, 640)
        )
        regions = ["0,0"]
    try:
        result = compute_map(tool, cube, regions, **{"formula": "R640"} if tool == "index" else {})
    except AnalysisError:
        assert case != "holes"
    else:
        assert result.values.shape[:2] == cube.values.shape[:2]
        assert case != "holes" or np.isfinite(result.layers[0].values[6:]).all()
        result.evaluate_spectrum(compute_region_spectrum(cube, regions[0]))
        assert np.isfinite(result.layers[0].resolve_range()).all()
