"""What Quadrat's times are set beside: exactextract on the same job, and decompressing the same blocks."""

import json
import os
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import deflate
import rasterio
from exactextract import exact_extract
from rasterio.features import rasterize

CORES = os.cpu_count() or 1


def inflate_seconds(raster: Path, zones: Path) -> float:
    """libdeflate on the blocks that the zones touch, from memory, as if shared evenly among the cores."""
    geometries = [feature["geometry"] for feature in json.loads(zones.read_text())["features"]]
    stored = raster.read_bytes()
    with rasterio.open(raster) as file:
        height, width = file.block_shapes[0]
        shape, of_blocks = (file.height // height, file.width // width), file.transform * file.transform.scale(width)
        rows, columns = rasterize(geometries, shape, transform=of_blocks, all_touched=True).nonzero()
        blocks = []
        for row, column in zip(rows, columns, strict=True):
            start = int(file.get_tag_item(f"BLOCK_OFFSET_{column}_{row}", "TIFF", 1))
            blocks.append(stored[start : start + file.block_size(1, row, column)])
        size = file.read(1, window=file.block_window(1, 0, 0)).nbytes
    began = time.perf_counter()
    for block in blocks:
        deflate.zlib_decompress(block, size)
    return (time.perf_counter() - began) / CORES


def extract(raster: Path, features: list[object], statistics: list[str]) -> float:
    # Opening is not timed: where boto3 is installed, rasterio spends it on setting up an AWS session.
    with rasterio.open(raster) as file:
        began = time.perf_counter()
        if features:
            exact_extract(file, features, statistics, strategy="raster-sequential")
        return time.perf_counter() - began


def exactextract_seconds(raster: Path, zones: Path, statistics: list[str]) -> float:
    """exactextract with the zones already parsed. A list is shared among the cores; one zone cannot be."""
    features = json.loads(zones.read_text())["features"]
    with ProcessPoolExecutor(CORES) as pool:
        shares = [pool.submit(extract, raster, features[core::CORES], statistics) for core in range(CORES)]
        return max(share.result() for share in shares)
