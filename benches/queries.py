"""The Raster SQL that the benchmark times."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Query:
    name: str
    sql: str
    zones: tuple[str, ...] = ("small", "large")
    flags: str = "--env environment.json"
    format: str = "json"
    # The same job in exactextract's words, on the one layer that the query reads.
    statistics: tuple[str, ...] = ()


def on_file(name: str, file: str, sql: str = "SELECT AVG(v) FROM v") -> Query:
    return Query(name, sql, flags=f"--raster v={file}")


LOSS_BY_YEAR = "SELECT loss, SUM(area__ha), SUM(biomass) FROM data WHERE density > 30 GROUP BY loss"
POINT_PULL = "SELECT latitude, longitude, biomass FROM biomass"
SCREENING = "SELECT SUM(area__ha) AS ha, SUM(area__ha) FILTER (WHERE loss > 20 AND density > 30) AS lost FROM data"
YEARS = ", ".join(f"SUM(CASE WHEN loss = {year} THEN area__ha ELSE 0 END) AS y{year}" for year in range(1, 11))
SUMMARY = ", ".join(f"{name}(biomass) AS {name}" for name in ("count", "min", "max", "avg", "stddev_pop", "median"))
EVERY_BAND = ", ".join(["AVG(v)", *(f"AVG(v_{band})" for band in range(2, 13))])

QUERIES = [
    Query("loss by year", LOSS_BY_YEAR, ("small", "large", "intricate", "plots", "million_plots")),
    Query("count", "SELECT COUNT(*) FROM biomass", statistics=("count",)),
    Query("sum", "SELECT SUM(biomass) FROM biomass", ("small", "large", "plots"), statistics=("sum",)),
    Query("avg of floats", "SELECT AVG(carbon) FROM carbon", statistics=("mean",)),
    Query("min and max", "SELECT MIN(biomass) AS a, MAX(biomass) AS b FROM biomass", statistics=("min", "max")),
    Query("stddev", "SELECT STDDEV_POP(biomass) FROM biomass", statistics=("stdev",)),
    Query("mode", "SELECT MODE(cover) FROM cover", ("small", "large", "plots"), statistics=("mode",)),
    Query("count distinct", "SELECT COUNT(DISTINCT biomass) FROM biomass", statistics=("variety",)),
    Query("median", "SELECT MEDIAN(biomass) FROM biomass", ("small", "large", "plots"), statistics=("median",)),
    Query("median of floats", "SELECT MEDIAN(carbon) FROM carbon", ("small", "large", "plots"), statistics=("median",)),
    Query(
        "six statistics",
        f"SELECT {SUMMARY} FROM biomass",
        ("small", "large", "plots"),
        statistics=("count", "min", "max", "mean", "stdev", "median"),
    ),
    Query("percentile", "SELECT PERCENTILE_CONT(density, 0.9) FROM density", statistics=("quantile(q=0.9)",)),
    Query("two keys", "SELECT cover, density, SUM(area__ha) FROM data GROUP BY cover, density"),
    Query("three keys", "SELECT cover, loss, density, SUM(area__ha) FROM data GROUP BY cover, loss, density"),
    Query("two binned keys", "SELECT FLOOR(biomass / 50) b, FLOOR(density / 10) d, COUNT(*) FROM data GROUP BY b, d"),
    Query("float key", "SELECT FLOOR(carbon / 10) AS bin, SUM(area__ha) FROM carbon GROUP BY FLOOR(carbon / 10)"),
    Query("or filter", "SELECT SUM(area__ha) FROM data WHERE density > 70 OR cover IN (2, 5) OR biomass < 40"),
    Query("float filter", "SELECT SUM(area__ha) FROM data WHERE carbon > 90 OR density > 70"),
    Query("screening with FILTER", SCREENING, ("small", "large", "plots")),
    Query("ten sums of CASE", f"SELECT {YEARS} FROM data WHERE density > 30"),
    Query("two layers", "SELECT SUM(biomass * density / 100.0) AS total FROM data WHERE biomass > 2 * density"),
    Query("coverage", "SELECT SUM(biomass * coverage) FROM biomass", ("small", "large", "plots"), statistics=("sum",)),
    Query("h3", "SELECT h3(latitude, longitude, 7) AS cell, SUM(biomass) FROM biomass GROUP BY cell"),
    Query("mixed grids", "SELECT rain, SUM(biomass) FROM data GROUP BY rain"),
    Query("300 layers", "SELECT SUM(biomass) FROM biomass", flags="--env 300_layers.json"),
    on_file("projected", "utm.tif", "SELECT SUM(v * area__ha) FROM v"),
    on_file("projected beside degrees", "utm.tif --env environment.json", "SELECT cover, AVG(v) FROM v GROUP BY cover"),
    on_file("stripped", "stripped.tif"),
    on_file("lzw with a predictor", "lzw.tif"),
    on_file("zstd floats with a predictor", "zstd.tif"),
    on_file("12 bands", "bands.tif", f"SELECT {EVERY_BAND} FROM v"),
    on_file("through GDAL", "erdas.img"),
    # The medium zone has about a million pixels.
    *(
        Query(f"points as {format}", POINT_PULL, ("medium",), format=format)
        for format in ("json", "csv", "parquet", "geojson", "geoparquet")
    ),
]
