import subprocess
import sys
from html.parser import HTMLParser

import numpy as np
import pytest

import streampca
from streampca.errors import OutputError, UsageError

pytest.importorskip("matplotlib")
pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.links, self.texts = [], [], []
        self.feed(source)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.links += [value for name, value in attrs if name.endswith(("href", "src"))]

    def handle_data(self, data):
        self.texts += [data.strip()] if data.strip() else []


def page_of(model, folder):
    facts = streampca.report(model, folder / "r.html")
    assert facts == {"output": str(folder / "r.html"), "model_id": model.id}
    return Page((folder / "r.html").read_text(encoding="utf-8"))


def test_names_stay_text_and_the_page_stands_alone(tmp_path, rng):
    pa = pytest.importorskip("pyarrow")
    names = ["<script>alert(1)</script>", r"$\frac{$ a_1", "温度", "--><b>&amp;", "{{ 7 * 7 }}"]
    columns = {name: rng.standard_normal(50) for name in [*names, "two\nlines"]}
    columns["<i>id</i>"] = [f"<u>$_{i}^$</u>" for i in range(50)]
    columns[names[0]][[3, 8]] = np.nan, 40
    options = {"id_column": "<i>id</i>", "diagnostics": True, "missing": "drop"}
    model = streampca.fit(pa.table(columns), 3, tmp_path / "<em>.zarr", **options)
    page = page_of(model, tmp_path)
    assert {*names, r"two\nlines", "<i>id</i>", "<u>$_8^$</u>", model.name} <= set(page.texts)
    assert not {"script", "i", "u", "em"} & set(page.tags)
    assert page.tags.count("svg") == 5
    assert all(link.startswith(("data:", "#")) for link in page.links)
    assert "em" not in Page(model._repr_html_()).tags


def test_a_long_store_gives_a_small_page_with_the_true_outliers(tmp_path, rng):
    rows = (rng.standard_normal((1_200_000, 3)) * [30, 20, 1]).astype(np.float32)
    planted = [1_199_999, 0, 654_321]
    rows[planted, 2] = 90, 80, 70
    model = streampca.fit(rows, 2, tmp_path / "m.zarr", diagnostics=True, scores_dtype="int8")
    page = page_of(model, tmp_path)
    assert (tmp_path / "r.html").stat().st_size < 1e6
    assert any("200,000 of the 1,200,000 rows" in text for text in page.texts)
    assert [int(t) for t in page.texts if t in ("1199999", "654321")] == planted[::2]
    for measure, found in model.plot.extremes.items():
        assert found["row"].tolist() == np.argsort(-model.diagnostics[measure][:])[:10].tolist()


@pytest.mark.parametrize(
    ("rows", "count", "options", "figures"),
    [
        (np.arange(9.0).reshape(-1, 1), 1, {}, 3),
        (np.ones((9, 2, 2)), 3, {"diagnostics": True}, 6),
        (np.eye(3, 10**6, dtype=np.float32).reshape(3, 1000, 1000), 1, {"scores": False}, 3),
    ],
    ids=["one feature", "no variance", "a million features and no scores"],
)
def test_unusual_stores(tmp_path, rows, count, options, figures):
    model = streampca.fit(rows, count, tmp_path / "m.zarr", **options)
    page = page_of(model, tmp_path)
    assert page.tags.count("svg") == figures and "nan" not in page.texts
    assert (tmp_path / "r.html").stat().st_size < 1e6


def test_a_store_whose_every_row_was_dropped(tmp_path, rng):
    model = streampca.fit(rng.standard_normal((9, 3)), 1)
    options = {"missing": "drop", "diagnostics": True}
    scored = streampca.transform(model, np.full((4, 3), np.nan), tmp_path / "s.zarr", **options)
    assert page_of(scored, tmp_path).tags.count("svg") == 2


def test_inputs_are_capped_and_a_repeat_changes_nothing(tmp_path, rng):
    for night in range(30):
        np.save(tmp_path / f"{night}.npy", rng.standard_normal((5, 2)))
    model = streampca.fit(tmp_path / "*.npy", 1)
    texts = page_of(model, tmp_path).texts
    assert sum(text.endswith(".npy") for text in texts) == 20 and "… 10 more" in texts
    version = (tmp_path / "r.html").stat().st_mtime_ns
    streampca.report(model, tmp_path / "r.html")
    assert (tmp_path / "r.html").stat().st_mtime_ns == version
    (tmp_path / "r.html").write_text("mine")
    with pytest.raises(OutputError, match="--overwrite"):
        streampca.report(model, tmp_path / "r.html")
    with pytest.raises(UsageError, match=r"\.html"):
        streampca.report(model, tmp_path / "0.npy", overwrite=True)


def test_sea_surface_temperature(public_data, tmp_path):
    model = streampca.fit(public_data / "ostia_monthly.nc", 2, tmp_path / "m.zarr")
    assert "latitude (degrees_north)" in page_of(model, tmp_path).texts
    assert model.plot.components().axes[0].collections[0].get_array().mask.sum() == 2055


def test_without_matplotlib_a_notebook_still_has_a_summary(tmp_path, rng):
    model = streampca.fit(rng.standard_normal((20, 9)), 7, tmp_path / "m.zarr")
    code = (
        "import sys; sys.modules['matplotlib'] = sys.modules['jinja2'] = None; import streampca; "
        "model = streampca.load('m.zarr'); print(model._repr_html_()); model.plot"
    )
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True
    )
    assert model.id in done.stdout and "and 2 more" in done.stdout
    assert "'report' extra" in done.stderr
