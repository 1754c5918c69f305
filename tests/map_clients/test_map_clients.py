"""pygbif fetches tiles, and mapbox-vector-tile, Pillow, Shapely and H3's C library judge them."""

import io
import math
import os
import random
import subprocess
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import h3
import mapbox_vector_tile
import pytest
import requests
import shapely
from PIL import Image
from pygbif import maps

V2 = "/v2/map/occurrence/density"
YELLOW, GREY = (255, 255, 0, 255), (0x7B, 0x7B, 0x7B, 255)


class Record(NamedTuple):
    lat: float
    lon: float
    year: int
    classkey: int
    occcount: int


def make_records() -> list[Record]:
    """Crowds where four tiles meet, on the antimeridian, and beyond the top of the map."""
    draw = random.Random(1)
    return [
        Record(
            min(lat + draw.uniform(-9, 9), 90),
            (lon + draw.uniform(-9, 9) + 180) % 360 - 180,
            draw.randrange(1990, 2020),
            draw.choice([212, 216]),
            draw.randrange(1, 4),
        )
        for lat, lon in [(0, 0), (-17, 180), (82, 45)]
        for _ in range(700)
    ]


RECORDS = make_records()
ON_MAP = [record for record in RECORDS if record.lat < 85.0511287798066]


def mercator(lat: float, lon: float, side: int) -> tuple[float, float]:
    return (lon + 180) / 360 * side, (0.5 - math.asinh(math.tan(math.radians(lat))) / math.tau) * side


def layer(reply: requests.Response) -> dict[str, Any]:
    reply.raise_for_status()
    if reply.status_code == 204:
        return {"features": []}
    tile = mapbox_vector_tile.decode(reply.content, default_options={"y_coord_down": True})
    assert list(tile) == ["occurrence"] and tile["occurrence"]["version"] == 2
    return dict(tile["occurrence"])


def totals_by_point(reply: requests.Response) -> dict[tuple[int, ...], int]:
    return {tuple(it["geometry"]["coordinates"]): it["properties"]["total"] for it in layer(reply)["features"]}


def picture(reply: requests.Response) -> Image.Image:
    return Image.open(io.BytesIO(reply.content)).convert("RGBA")


@pytest.fixture(scope="module")
def server(tmp_path_factory: pytest.TempPathFactory) -> Iterator[str]:
    folder, program = tmp_path_factory.mktemp("points"), os.environ["QUADRAT"]
    (folder / "a.csv").write_text("".join(",".join(map(str, row)) + "\n" for row in [Record._fields, *RECORDS]))
    subprocess.run([program, "index", folder / "a.csv", "--out", folder / "a"], check=True)
    command = [program, "serve", "--port", "0", "--points", f"a={folder / 'a'}"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout
            yield process.stdout.readline().split()[-1]
        finally:
            process.kill()


@pytest.fixture(autouse=True)
def only_this_server(server: str, monkeypatch: pytest.MonkeyPatch, tmp_path: Path) -> None:
    """pygbif has no setting for its host, so that is changed on the way out. Nothing else may leave."""
    send = requests.Session.send

    def send_here(session: requests.Session, request: requests.PreparedRequest, **options: Any) -> requests.Response:
        request.url = str(request.url).replace("https://api.gbif.org", server)
        assert request.url.startswith(server + "/")
        return send(session, request, **{**options, "proxies": {}})

    monkeypatch.setattr(requests.Session, "send", send_here)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("MPLBACKEND", "agg")


def test_pygbif_gets_the_same_pixels_as_points_and_as_a_picture(server: str) -> None:
    expected: Counter[tuple[int, ...]] = Counter()
    for it in RECORDS:
        if it.classkey == 212 and 2000 <= it.year <= 2010 and it.lon >= 0:
            expected[int(it.lon * 512 / 180), int((90 - it.lat) * 512 / 180)] += it.occcount
    wanted = {"x": 1, "taxonKey": "212", "year": range(2000, 2011)}
    vector = maps.map(format=".mvt", **wanted).response
    assert layer(vector)["extent"] == 512 and totals_by_point(vector) == expected

    image = picture(maps.map(**wanted).response)
    assert {(x, y) for x in range(512) for y in range(512) if image.getpixel((x, y)) != (0, 0, 0, 0)} == set(expected)
    assert all((image.getpixel(at) == YELLOW) == (total <= 10) for at, total in expected.items())
    assert maps.map(format=".mvt", year=1800).response.status_code == 204


@pytest.mark.parametrize(("scale", "side"), [("H", 256), ("1", 512), ("2", 1024), ("3", 2048), ("4", 4096)])
def test_every_size_of_picture_shows_the_same_grid(server: str, scale: str, side: int) -> None:
    image = picture(requests.get(f"{server}{V2}/0/0/0@{scale}x.png"))
    places = [tuple(map(int, mercator(it.lat, it.lon, min(side, 512)))) for it in ON_MAP]
    assert image.size == (side, side)
    assert image.getchannel("A").histogram()[255] == len(set(places)) * max(side // 512, 1) ** 2


def test_a_pixel_tile_has_a_point_for_each_pixel(server: str) -> None:
    expected: Counter[tuple[int, ...]] = Counter()
    for it in ON_MAP:
        expected[tuple(map(int, mercator(it.lat, it.lon, 256)))] += it.occcount
    reply = requests.get(f"{server}/points/a/0/0/0.mvt?size=256")
    assert layer(reply)["extent"] == 256 and totals_by_point(reply) == expected


@pytest.mark.parametrize(
    ("binning", "width", "corners"),
    [("bin=hex", 4096 / 39, 6), ("bin=hex&hexPerTile=10", 4096 / 8.25, 6), ("bin=square&squareSize=128", 128, 4)],
)
def test_bins_are_whole_and_the_same_in_every_tile(server: str, binning: str, width: float, corners: int) -> None:
    bins: list[tuple[shapely.Polygon, int]] = []
    for x, y in [(0, 0), (0, 1), (1, 0), (1, 1)]:
        for feature in layer(requests.get(f"{server}{V2}/1/{x}/{y}.mvt?{binning}"))["features"]:
            [ring], total = feature["geometry"]["coordinates"], feature["properties"]["total"]
            shape = shapely.Polygon([(4096 * x + across, 4096 * y + down) for across, down in ring])
            assert len(ring) == corners + 1 and abs(shape.bounds[2] - shape.bounds[0] - width) <= 1
            seen = [known for other, known in bins if other.centroid.distance(shape.centroid) < 2]
            assert seen in ([], [total])
            bins += [] if seen else [(shape, total)]
    assert sum(total for _, total in bins) == sum(it.occcount for it in ON_MAP)
    centres = shapely.points([[8 * int(at) + 4 for at in mercator(it.lat, it.lon, 1024)] for it in ON_MAP])
    for shape, total in bins:
        # Corners are rounded to whole units.
        least, most = (shapely.contains(shape.buffer(slack), centres).nonzero()[0] for slack in (-1, 1))
        assert sum(ON_MAP[at].occcount for at in least) <= total <= sum(ON_MAP[at].occcount for at in most)


def test_only_a_poly_style_with_a_border_has_one(server: str) -> None:
    def colours(style: str) -> set[Any]:
        image = picture(maps.map(srs="EPSG:3857", bin="hex", hexPerTile=30, style=style).response)
        return {colour for _, colour in image.getcolors() or []}

    assert colours("classic.poly") - colours("classic-noborder.poly") == {GREY}
    assert GREY not in colours("iNaturalist.poly") and (0xD5, 0, 0x67, 255) in colours("iNaturalist.poly")


@pytest.mark.parametrize(
    ("z", "x", "y", "res"),
    [
        (0, 0, 0, 0),
        (0, 0, 0, 2),
        (3, 0, 4, 3),
        (3, 7, 4, 2),
        (4, 8, 7, 3),
        (2, 2, 0, 1),
        (6, 32, 31, 0),
        (22, 5, 2300000, 1),
    ],
)
def test_h3_polygons_are_the_cells_that_touch_the_tile(server: str, z: int, x: int, y: int, res: int) -> None:
    totals: Counter[str] = Counter()
    for it in RECORDS:
        totals[h3.latlng_to_cell(it.lat, it.lon, res)] += it.occcount
    features = layer(requests.get(f"{server}/points/a/h3/{z}/{x}/{y}.mvt?res={res}"))["features"]
    shapes = {it["properties"]["h3"]: shapely.geometry.shape(it["geometry"]) for it in features}
    assert features and all(it["properties"]["total"] == totals[it["properties"]["h3"]] for it in features)
    assert all(shape.distance(shapely.box(0, 0, 4096, 4096)) <= 1 for shape in shapes.values())
    # Wherever in the tile a cell has points, its polygon is there, to within two pixels of 512.
    for across in range(0, 4097, 32):
        for down in range(0, 4097, 32):
            lon, turn = (x + across / 4096) / 2**z * 360 - 180, (y + down / 4096) / 2**z
            cell = h3.latlng_to_cell(math.degrees(math.atan(math.sinh(math.pi * (1 - 2 * turn)))), lon, res)
            if cell in totals:
                assert shapes[cell].distance(shapely.Point(across, down)) <= 16
    assert sum(shape.buffer(0).area for shape in shapes.values()) <= (4096 * 9 / 8) ** 2 * 1.001
