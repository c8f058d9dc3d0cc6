import pickle

import numpy as np
import pytest

import streampca
from streampca.errors import DataError, UsageError
from tests.oracle import oracle

pytest.importorskip("matplotlib")


def picture(model):
    """The first panel's values as the eye meets them, from the top left, and its axes."""
    axes = model.plot.components([1]).axes[0]
    values = axes.collections[0].get_array()
    return values[
        :: 1 if axes.yaxis_inverted() else -1, :: -1 if axes.xaxis_inverted() else 1
    ], axes


def test_plots_show_the_models_numbers(rng):
    rows = rng.standard_normal((200, 5)) * [1, 5, 2, 4, 3]
    model, truth = streampca.fit(rows, 3), oracle(rows)
    shares = truth.variances[:3] / truth.variances.sum()
    each, summed = model.plot.scree().axes
    np.testing.assert_allclose([bar.get_height() for bar in each.patches], shares)
    np.testing.assert_allclose(summed.lines[0].get_ydata(), shares.cumsum())
    axes = model.plot.loadings([2], top=2).axes[0]
    top = np.argsort(-np.abs(truth.components[1]))[:2]
    assert [label.get_text() for label in axes.get_yticklabels()] == [f"column {c}" for c in top]
    np.testing.assert_allclose([bar.get_width() for bar in axes.patches], truth.components[1, top])
    figure = model.plot.scores([3, 1])
    np.testing.assert_allclose(figure.axes[0].collections[0].get_offsets(), truth.scores[:, [2, 0]])
    assert figure._repr_png_().startswith(b"\x89PNG")
    assert pickle.loads(pickle.dumps(model)).id == model.id


def test_plots_that_cannot_be_made_say_why(rng):
    plot = streampca.fit(rng.standard_normal((20, 4)), 2).plot
    for numbers in ([0], [3], [], 2, ["1"]):
        with pytest.raises(UsageError, match="from 1 to 2"):
            plot.scores(numbers)
    with pytest.raises(UsageError, match="3 components"):
        plot.scores_3d()
    with pytest.raises(DataError, match="no grid"):
        plot.components()
    with pytest.raises(DataError, match="--diagnostics"):
        plot.outliers()


def test_a_wild_row_does_not_squeeze_the_density(rng):
    rows = rng.standard_normal((10_000, 2))
    rows[7] = 1e4, 0
    axes = streampca.fit(rows, 2).plot.scores().axes[0]
    assert axes.get_xlim()[1] < 10 and axes.images[0].get_array().sum() == 9_999
    assert axes.get_title("right") == "1 beyond the axes"


@pytest.mark.parametrize("shape", [(4, 6), (4, 6, 3), (3, 4, 6), (1, 4, 6)])
def test_images_are_upright(rng, shape):
    pattern = np.zeros(shape)
    pattern[tuple({4: 0, 6: 5}.get(size, size - 1) for size in shape)] = 1
    values, _ = picture(streampca.fit(np.multiply.outer(rng.standard_normal(9), pattern), 1))
    assert values.shape == (4, 6) and values[0, 5] == pytest.approx(1)


@pytest.mark.parametrize("layout", ["rising", "falling", "transposed", "curvilinear", "greenwich"])
def test_maps_have_north_up_and_land_masked(rng, layout):
    xarray = pytest.importorskip("xarray")
    pattern = np.zeros((3, 4))
    # The north-east varies, and the south-west is land.
    pattern[2, 3], pattern[0, 0] = 1, np.nan
    east = [340.0, 350, 0, 10] if layout == "greenwich" else [0.0, 10, 20, 30]
    coords = {"lat": [10.0, 20, 30], "lon": east}
    field = xarray.DataArray(
        np.multiply.outer(rng.standard_normal(9), pattern), coords, ["time", "lat", "lon"]
    )
    if layout == "falling":
        field = field[:, ::-1, ::-1]
    elif layout == "transposed":
        field = field.transpose("time", "lon", "lat")
    elif layout == "curvilinear":
        lon, lat = np.meshgrid(east, coords["lat"])
        curved = {"lat": (("i", "j"), (lat + lon / 10).T), "lon": (("i", "j"), lon.T)}
        field = xarray.DataArray(field.values.transpose(0, 2, 1), curved, ["time", "i", "j"])
    values, axes = picture(streampca.fit(field, 1))
    assert values[0, 3] == pytest.approx(1)
    assert np.argwhere(values.mask).tolist() == [[2, 0]]
    if layout != "curvilinear":
        assert axes.get_ylim() == (5, 35) and axes.get_xlabel() == "lon"


def test_stations_are_drawn_at_their_places(rng):
    xarray = pytest.importorskip("xarray")
    places = {"lon": ("station", [5.0, 7, 6]), "lat": ("station", [50.0, 48, 52])}
    field = xarray.DataArray(rng.standard_normal((9, 3)), places, ["time", "station"])
    points = streampca.fit(field, 2).plot.components().axes[0].collections[0]
    assert points.get_offsets().tolist() == [[5, 50], [7, 48], [6, 52]]


def test_a_profile_at_one_place_is_no_map(rng):
    xarray = pytest.importorskip("xarray")
    place = {"lon": 5.0, "lat": 50.0, "depth": [0.0, 10, 20]}
    field = xarray.DataArray(rng.standard_normal((9, 3)), place, ["time", "depth"])
    with pytest.raises(DataError, match="no grid"):
        streampca.fit(field, 2).plot.components()
