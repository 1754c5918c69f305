"""Both halves of the contract, through the deployed functions, against the same queries run on local files."""

import json
import random
import uuid

import datafusion
import pytest

LOSS, BIOMASS = "umd_tree_cover_loss__year", "whrc_aboveground_biomass_stock_2000__Mg_ha-1"
BY_YEAR = f"SELECT SUM(area__ha), AVG({BIOMASS}), MEDIAN({BIOMASS}), COUNT(*) FROM data GROUP BY {LOSS}"
TOTAL = f"SELECT SUM({BIOMASS}) AS total FROM data"


def box(west, south, east, north):
    return {
        "type": "Polygon",
        "coordinates": [[[west, south], [east, south], [east, north], [west, north], [west, south]]],
    }


# The demo's two tiles meet at 60 degrees west, and its blocks are a tenth of a degree.
WEST, EAST = box(-60.19, -10.19, -60.11, -10.11), box(-59.89, -10.09, -59.81, -10.01)
WHOLE = box(-60.19, -10.19, -59.81, -10.01)


def collection(geometries):
    features = [{"type": "Feature", "properties": {"fid": i}, "geometry": g} for i, g in enumerate(geometries)]
    return {"type": "FeatureCollection", "features": features}


def plots(count):
    dice = random.Random(1)
    corners = [(dice.uniform(-60.2, -59.81), dice.uniform(-10.2, -10.01)) for _ in range(count)]
    return [box(x, y, x + dice.uniform(0.001, 0.01), y + dice.uniform(0.001, 0.01)) for x, y in corners]


def close(rows):
    return [{key: pytest.approx(v, rel=1e-9) if isinstance(v, float) else v for key, v in row.items()} for row in rows]


def local_results(aws, sql, geometries):
    """`analysis_results.json` as `quadrat query --features` gives it."""
    (aws.folder / "plots.geojson").write_text(json.dumps(collection(geometries)))
    done = aws.quadrat("query", "--env", "demo/environment.json", "--features", "plots.geojson", "--sql", sql)
    rows = [[] for _ in geometries]
    for row in json.loads(done.stdout)["data"]:
        rows[row.pop("feature")].append(row)
    return [{"result": close(own), "fid": str(i)} for i, own in enumerate(rows)]


def ask(aws, sql, geometry, root="s3://lake/demo", **more):
    return aws.invoke({"query": sql, "geometry": geometry, "environment": aws.environment(root), **more})


def run(aws, sql, root="s3://lake/demo", **source):
    output, counts = aws.execute({"query": sql, "environment": aws.environment(root), **source})
    links = output.get("data", {}).values()
    return output, counts, *[link and json.loads(aws.read(link)) for link in links]


@pytest.mark.parametrize(("geometry", "least_parts"), [(WEST, 0), (WHOLE, 4)])
def test_one_geometry_in_process_and_fanned_out(aws, geometry, least_parts):
    before = aws.keys("analysis/answers/")
    reply = ask(aws, BY_YEAR, geometry)
    assert reply["data"] and reply == {
        "status": "success",
        "data": local_results(aws, BY_YEAR, [geometry])[0]["result"],
    }
    parts = [key for key in aws.keys("analysis/answers/") - before if "/parts/" in key]
    assert len(parts) >= least_parts and bool(parts) == bool(least_parts)


def test_each_request_logs_one_line(aws):
    ask(aws, TOTAL, WEST)
    events = aws.logs.filter_log_events(logGroupName="/aws/lambda/quadrat-test-geometry")["events"]
    lines = [json.loads(event["message"]) for event in events if event["message"].startswith("{")]
    assert len({line["request_id"] for line in lines}) == len(lines)
    assert any(line["blocks"] == 1 and line["requests"] >= 2 and line["bytes"] > 0 and line["ms"] > 0 for line in lines)


def test_one_geometry_fails_and_errs(aws):
    assert ask(aws, "SELECT SUM(nothing) FROM data", WEST) == {
        "status": "failed",
        "message": "Layer nothing is invalid",
    }
    for geometry in (WEST, WHOLE):
        reply = ask(aws, TOTAL, geometry, f"{aws.url}/forbidden/{uuid.uuid4()}")
        assert reply["status"] == "error" and "403" in reply["message"] and "10S_061W" in reply["message"]
    assert ask(aws, TOTAL, WHOLE, f"{aws.url}/once/{uuid.uuid4()}") == ask(aws, TOTAL, WHOLE)
    assert ask(aws, TOTAL, WHOLE, f"{aws.url}/always/{uuid.uuid4()}")["status"] == "error"


def test_the_deadline_gives_an_error_document(aws):
    name = aws.contract["raster_analysis_lambda_name"]
    aws.functions.update_function_configuration(FunctionName=name, Timeout=2)
    try:
        reply = ask(aws, TOTAL, WEST, f"{aws.url}/stalled/{uuid.uuid4()}")
    finally:
        aws.functions.update_function_configuration(FunctionName=name, Timeout=54)
    assert reply["status"] == "error" and "Time ran out" in reply["message"]


def test_a_source_outside_the_prefixes_is_never_asked_for(aws):
    run_id = str(uuid.uuid4())
    for root in (f"{aws.url}/x/../sound/{run_id}", str(aws.folder / "demo"), "s3://lake/lists"):
        reply = ask(aws, TOTAL, WEST, root)
        assert reply["status"] == "error" and "not under a prefix" in reply["message"]
    assert aws.stand_in.seen[run_id] == 0


def test_an_answer_over_6_mb_goes_to_the_bucket(aws):
    sql = f"SELECT latitude, longitude, {BIOMASS} FROM data"
    refused, linked = ask(aws, sql, WEST), ask(aws, sql, WEST, allow_link=True)
    assert list(refused) == ["status", "message", "download_link", "rows"] and "MB" in refused["message"]
    assert (refused["status"], linked["status"]) == ("failed", "success")
    assert (
        refused["rows"]
        == linked["data"]["rows"]
        == len(json.loads(aws.read(linked["data"]["download_link"])))
        == 320 * 320
    )


def test_a_thousand_features_over_several_shards(aws):
    geometries = [WHOLE, *plots(999)]
    document = {"query": BY_YEAR, "environment": aws.environment(), "feature_collection": collection(geometries)}
    aws.s3.put_object(Bucket="lake", Key="lists/input.json", Body=json.dumps(document))
    output, counts = aws.execute({"input_uri": "s3://lake/lists/input.json"})
    link = output["data"]["download_link"]
    assert output == {
        "status": "success",
        "query": BY_YEAR,
        "data": {"download_link": link, "failed_geometries_link": None},
    }
    assert counts["succeeded"] == counts["total"] >= 4
    results = json.loads(aws.read(link))
    assert results == local_results(aws, BY_YEAR, geometries)

    (aws.folder / "results.parquet").write_bytes(aws.read(link.replace("analysis_results.json", "results.parquet")))
    session = datafusion.SessionContext()
    session.register_parquet("results", aws.folder / "results.parquet")
    totals = session.sql('SELECT SUM(area__ha) AS ha, SUM("count") AS pixels FROM results').to_pylist()
    rows = [row for entry in results for row in entry["result"]]
    assert totals == close([{"ha": sum(row["area__ha"] for row in rows), "pixels": sum(row["count"] for row in rows)}])


def test_a_csv_and_the_geostore_are_sources(aws):
    expected = local_results(aws, TOTAL, geometries := plots(30))
    lines = [
        f'{i},"POLYGON(({",".join(f"{x} {y}" for x, y in g["coordinates"][0])}))"' for i, g in enumerate(geometries)
    ]
    aws.s3.put_object(Bucket="lake", Key="lists/plots.csv", Body="\n".join(["fid,WKT", *lines]))
    assert run(aws, TOTAL, uri="s3://lake/lists/plots.csv")[2:] == (expected, None)

    aws.stand_in.geostore.update({str(i): geometry for i, geometry in enumerate(geometries)})
    output, _, results, failed = run(aws, TOTAL, geostore_ids=["unknown", *map(str, range(30))])
    assert (output["status"], results) == ("partial_success", expected)
    assert failed == [{"fid": "unknown", "detail": "the geostore has no such id"}]


def test_bad_features_fail_alone_and_a_bad_query_fails_all(aws):
    point = {"type": "Point", "coordinates": [-60, -10.1]}
    output, _, results, failed = run(aws, TOTAL, feature_collection=collection([WEST, None, point]))
    assert (output["status"], results) == ("partial_success", local_results(aws, TOTAL, [WEST]))
    assert [entry["fid"] for entry in failed] == ["1", "2"] and "Polygon" in failed[1]["detail"]

    for sql, geometry, cause in [
        ("SELECT SUM(nothing) FROM data", WEST, "Layer nothing is invalid"),
        (TOTAL, None, "missing"),
    ]:
        output, _, results, failed = run(aws, sql, feature_collection=collection([geometry]))
        assert (output["status"], results, failed[0]["fid"]) == ("failed", None, "0") and cause in failed[0]["detail"]


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ({}, "exactly one"),
        ({"uri": "s3://lake/lists/a.csv", "geostore_ids": ["a"]}, "exactly one"),
        ({"feature_collection": collection([])}, "no features"),
        ({"feature_collection": collection([WEST]), "id_field": "plot"}, "plot"),
        ({"uri": "s3://lake/lists/absent.geojson"}, "absent.geojson"),
        ({"uri": "s3://lake/lists/plots.gpkg"}, ".gpkg"),
        ({"uri": "/etc/plots.csv"}, "not under a prefix"),
    ],
)
def test_an_unusable_list_is_an_error(aws, source, cause):
    output, _ = run(aws, TOTAL, **source)
    assert list(output) == ["status", "message"] and output["status"] == "error" and cause in output["message"]


def test_a_shard_that_fails_once_is_retried(aws):
    run_id, geometries = str(uuid.uuid4()), [WEST, EAST, box(-59.99, -10.19, -59.91, -10.11)]
    output, _, results, _ = run(aws, TOTAL, f"{aws.url}/once/{run_id}", feature_collection=collection(geometries))
    assert (output["status"], results) == ("success", local_results(aws, TOTAL, geometries))
    assert aws.stand_in.seen[run_id, "openings"] == 3


def test_a_shard_that_always_fails_gives_failures_and_no_smaller_numbers(aws):
    source = collection([EAST, WHOLE, WEST])
    output, counts, results, failed = run(aws, TOTAL, f"{aws.url}/always/{uuid.uuid4()}", feature_collection=source)
    assert (output["status"], results) == ("partial_success", local_results(aws, TOTAL, [EAST]))
    assert [entry["fid"] for entry in failed] == ["1", "2"] and "changed" in failed[0]["detail"]
    assert counts["failed"] > 0 and counts["succeeded"] > 0


@pytest.mark.parametrize("is_remote", [True, False])
def test_the_command_line_runs_a_batch_on_the_state_machine_or_into_s3(aws, is_remote):
    expected = local_results(aws, BY_YEAR, geometries := plots(20))
    (aws.folder / "plots.geojson").write_text(json.dumps(collection([*geometries, None])))
    (aws.folder / "remote.json").write_text(json.dumps(aws.environment()))
    place = ["--state-machine", aws.machine, "--out", "fetched"] if is_remote else ["--out", "s3://lake/out"]
    done = aws.quadrat(
        "batch", "--sql", BY_YEAR, "--env", "remote.json", "--features", "plots.geojson", "--id-field", "fid", *place
    )
    assert done.returncode == 3 and "20" in done.stderr, done.stderr

    def read(name):
        return (aws.folder / "fetched" / name).read_bytes() if is_remote else aws.read(f"s3://lake/out/{name}")

    assert json.loads(read("analysis_results.json")) == expected
    assert json.loads(read("failed_geometries.json"))[0]["fid"] == "20" and read("results.parquet").startswith(b"PAR1")
