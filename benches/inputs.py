"""Makes the benchmark's rasters, zones and points from a seed."""

import json
import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import rasterio
import rasterio.shutil
from numpy.typing import NDArray
from rasterio.transform import from_origin
from rasterio.warp import transform

# One tile of two degrees, with pixels of about 30 m.
WEST, NORTH, DEGREES, SIDE = 20, 2, 2, 8000
TILE = "02N_020E.tif"
MIDDLE = (WEST + DEGREES / 2, NORTH - DEGREES / 2)
BANDS = 12
POINTS = {"small": 100_000, "large": 5_000_000}

Dice = np.random.Generator
Json = dict[str, Any]


def landscape(dice: Dice, feature_px: int, side: int = SIDE) -> NDArray[np.float32]:
    """Smooth noise from 0 to 1, with features of about this size."""
    knots = dice.random((side // feature_px + 2,) * 2, dtype=np.float32)
    cell, share = np.arange(side) // feature_px, (np.arange(side) % feature_px / feature_px).astype(np.float32)
    rows = knots[cell] * (1 - share[:, None]) + knots[cell + 1] * share[:, None]
    return np.asarray(rows[:, cell] * (1 - share) + rows[:, cell + 1] * share, dtype=np.float32)


def write_raster(path: Path, pixels: NDArray[Any], **options: object) -> None:
    bands = pixels.reshape(-1, *pixels.shape[-2:])
    count, side, _ = bands.shape
    path.parent.mkdir(exist_ok=True)
    profile = {
        "crs": "EPSG:4326",
        "transform": from_origin(WEST, NORTH, DEGREES / side, DEGREES / side),
        "tiled": True,
        "blockxsize": 400,
        "blockysize": 400,
        "compress": "deflate",
        "num_threads": "all_cpus",
    }
    with rasterio.open(path, "w", "GTiff", side, side, count, dtype=bands.dtype, **profile | options) as file:
        file.write(bands)


def write_rasters(folder: Path, dice: Dice) -> None:
    forest, grain = landscape(dice, 300), landscape(dice, 3)
    biomass = (forest * 300 + grain * 60).astype(np.uint16)
    layers: dict[str, NDArray[Any]] = {
        "cover": (landscape(dice, 60) * 12).astype(np.uint8) + 1,
        "loss": np.where(landscape(dice, 14) > 0.8, 1 + landscape(dice, 25) * 24, 0).astype(np.uint8),
        "density": np.clip(forest * 220 - 60 + grain * 20, 0, 100).astype(np.uint8),
        "biomass": biomass,
        "carbon": (forest * 150 + grain * 30).astype(np.float32),
        "rain": np.round(landscape(dice, 100, SIDE // 10) * 3000, -1).astype(np.float32),
    }
    environment = []
    for name, pixels in layers.items():
        write_raster(folder / name / TILE, pixels)
        environment.append({"name": name, "source_uri": f"{name}/{{tile_id}}.tif", "grid": f"{DEGREES}/{len(pixels)}"})
    meanings = {"rows": [{"value": code, "meaning": f"class {code}"} for code in range(50)]}
    unused = [environment[0] | {"name": f"unused_{number}", "raster_table": meanings} for number in range(294)]
    (folder / "environment.json").write_text(json.dumps(environment))
    (folder / "300_layers.json").write_text(json.dumps(environment + unused))

    [x], [y] = transform("EPSG:4326", "EPSG:32634", [WEST], [NORTH])
    write_raster(folder / "utm.tif", biomass, crs="EPSG:32634", transform=from_origin(x, y, 28, 28))
    write_raster(folder / "stripped.tif", biomass, tiled=False, blockysize=1)
    write_raster(folder / "lzw.tif", biomass, compress="lzw", predictor=2)
    write_raster(folder / "zstd.tif", layers["carbon"], compress="zstd", predictor=3)
    write_raster(folder / "bands.tif", np.stack([biomass[band::4, ::4][:1600, :1600] for band in range(4)] * 3))
    rasterio.shutil.copy(folder / "biomass" / TILE, folder / "erdas.img", driver="HFA")


def outline(dice: Dice, middle: tuple[float, float], radius: float, vertices: int) -> Json:
    turns = np.linspace(0, math.tau, vertices, endpoint=False)
    waves = (3, 7, 41, 233, 1597)
    ripples = [0.2 / wave**0.8 * np.sin(wave * turns + dice.uniform(0, math.tau)) for wave in waves]
    reach = radius * (1 + np.sum(ripples, axis=0))
    ring = np.round(np.column_stack([np.cos(turns), np.sin(turns)]) * reach[:, None] + middle, 8).tolist()
    return {"type": "Polygon", "coordinates": [ring + ring[:1]]}


def write_features(path: Path, geometries: Iterable[Json]) -> None:
    features = (
        json.dumps({"type": "Feature", "properties": {"fid": number}, "geometry": geometry})
        for number, geometry in enumerate(geometries)
    )
    path.write_text('{"type": "FeatureCollection", "features": [\n' + ",\n".join(features) + "]}")


def write_zones(folder: Path, dice: Dice) -> None:
    single = {"small": (0.05, 200), "medium": (0.14, 2000), "large": (0.85, 20_000), "intricate": (0.85, 1_000_000)}
    for name, (radius, vertices) in single.items():
        write_features(folder / f"{name}.geojson", [outline(dice, MIDDLE, radius, vertices)])
    villages = dice.uniform(-0.8, 0.8, (100, 2)) + MIDDLE
    for name, count in {"plots": 10_000, "million_plots": 1_000_000}.items():
        middles = dice.normal(dice.choice(villages, count), 0.04)
        plots = (outline(dice, (x, y), dice.uniform(0.0005, 0.004), 12) for x, y in middles)
        write_features(folder / f"{name}.geojson", plots)


def write_points(folder: Path, dice: Dice) -> None:
    towns = dice.uniform((-170, -55), (170, 70), (300, 2))
    for name, count in POINTS.items():
        places = dice.normal(towns[dice.zipf(1.3, count) % len(towns)], 1.5).round(5)
        columns = {
            "decimallongitude": places[:, 0],
            "decimallatitude": places[:, 1],
            "year": dice.integers(1950, 2027, count),
            "specieskey": dice.zipf(1.2, count) % 100_000,
            "basisofrecord": dice.choice(["HUMAN_OBSERVATION", "PRESERVED_SPECIMEN", "OCCURRENCE"], count),
        }
        pq.write_table(pa.table(columns), folder / f"{name}_points.parquet")


def make(folder: Path, seed: int) -> None:
    """Fills the folder, unless an earlier run has."""
    if not (folder / "complete").exists():
        folder.mkdir(parents=True, exist_ok=True)
        for write in (write_rasters, write_zones, write_points):
            write(folder, np.random.default_rng(seed))
        pq.write_table(pa.table({"class": range(1, 14), "price_per_ha": range(13)}), folder / "prices.parquet")
        (folder / "complete").touch()
