//! Runs the sqllogictest files in `tests/sql`, on the tally path and on the plain one.

use std::sync::Arc;

use quadrat_engine::{Catalog, Error, Zones};
use quadrat_raster::crs::Crs;
use serde_json::{Value, json};
use sqllogictest::{AsyncDB, DBOutput, DefaultColumnType, Runner};

use crate::kit::{self, Site};

/// The lake that `tests/sql/README.md` draws.
fn lake() -> Site {
    let site = Site::new();
    site.tile("n", 0, 4, &[], |column, row| (4 * row + column) as u8);
    site.tile("loss", 0, 4, &[], |column, _| [0u8, 1, 1, 3][column]);
    site.tile("cover", 0, 4, &[], |_, row| [0u16, 10, 300, 20][row]);
    site.tile("flag", 0, 4, &[], |column, row| u8::from(column == row));
    site.tile("rain", 0, 4, &[], |column, row| if row == 0 { f32::NAN } else { [-1.5, -0.0, 0.0, 2.5][column] });
    site.tile("alert", 0, 4, &[], |column, row| if row == 0 { [0u16, 22_192, 32_195, 42_196][column] } else { 0 });
    let spikes = [f64::INFINITY, f64::NEG_INFINITY, 1.0, 2.0];
    site.tile("spike", 0, 4, &[], |column, row| if row == 0 { spikes[column] } else { f64::NAN });
    site.tile("big", 0, 4, &[], |_, _| u32::MAX);
    site.tile("coarse", 0, 2, &[], |column, row| (1 + column + 2 * row) as i16);
    let stored = |name: &str, folder: &str, more: Value| {
        let mut layer = json!({"name": name, "source_uri": format!("{folder}/{{tile_id}}.tif"), "grid": "1/4"});
        layer.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        layer
    };
    let table = |rows: Value, default: Value| {
        let rows = rows.as_array().unwrap().iter().map(|row| json!({"value": row[0], "meaning": row[1]}));
        json!({"rows": Vec::from_iter(rows), "default_meaning": default})
    };
    let derived = |name: &str, source: &str, calc: &str| json!({"name": name, "source_layer": source, "calc": calc});
    let environment = json!([
        stored("n", "n", json!({})),
        stored("n__Mg_ha-1", "n", json!({})),
        stored("value", "n", json!({"no_data": null})),
        stored("loss__year", "loss", json!({"raster_table": table(json!([[1, 2001], [2, 2002], [3, 2005]]), Value::Null)})),
        stored("plain__year", "loss", json!({"decode_expression": "A + 2000"})),
        stored("cover", "cover", json!({"raster_table": table(json!([[10, "Water"], [20, "Forest"], [21, "Forest"]]), json!("Other"))})),
        stored("mixed", "loss", json!({"raster_table": table(json!([[1, 10], [3, 9]]), json!("none"))})),
        stored("is__flag", "flag", json!({"raster_table": table(json!([[0, false], [1, true]]), Value::Null)})),
        stored("twins", "n", json!({"raster_table": table(json!([[1, 5], [2, "5"]]), Value::Null)})),
        stored("rain", "rain", json!({"no_data": "nan"})),
        stored("alert", "alert", json!({})),
        stored("spike", "spike", json!({})),
        stored("big", "big", json!({})),
        stored("coarse", "coarse", json!({"grid": "1/2"})),
        stored("zoomed", "n", json!({"grid": "zoom_12"})),
        derived("n__Mg", "n", "A * area * (0.5 * 4)"),
        derived("python", "n", "-A ** 2 % 5 + A // 4 * np.where((A > 7) & (A < 9), 100, 10)"),
        derived("mystery", "n", "__import__('os')"),
        derived("chained", "n", "1 < A < 3"),
        derived("infinite", "n", "1 / (A - 1)"),
        derived("circle", "circle", "A"),
        {"name": "alert__date", "source_layer": "alert", "calc": "A % 10000", "decode_expression": "(A + 16435).astype('datetime64[D]').astype(str)"},
        {"name": "later__date", "source_layer": "alert", "calc": "A % 10000", "decode_expression": "(A.astype('timedelta64[D]') + datetime64('2015-01-01', 'D')).astype(str)"},
        {"name": "confidence", "source_layer": "alert", "calc": "floor(A / 10000).astype(uint8)", "raster_table": table(json!([[2, "nominal"], [3, "high"], [4, "highest"]]), Value::Null)},
    ]);
    site.json("env.json", &environment);
    site
}

struct Lake {
    catalog: Arc<Catalog>,
    plain: bool,
}

#[async_trait::async_trait]
impl AsyncDB for Lake {
    type Error = Error;
    type ColumnType = DefaultColumnType;

    /// Each cell is `name=value`, so that a file pins names, order and JSON types too.
    async fn run(&mut self, sql: &str) -> Result<DBOutput<DefaultColumnType>, Error> {
        let rows = kit::rows(sql, &self.catalog, Zones::bbox([0.0, 0.0, 1.0, 1.0], Crs::Wgs84)?, self.plain).await?;
        let cell = |(name, value): (&String, &Value)| match value.as_f64().filter(|_| value.is_f64()) {
            Some(real) => format!("{name}={}", (real * 1e6).round() / 1e6),
            None => format!("{name}={value}"),
        };
        let rows = rows.as_array().unwrap().iter().map(|row| row.as_object().unwrap().iter().map(cell).collect());
        Ok(DBOutput::Rows { types: Vec::new(), rows: rows.collect() })
    }

    async fn shutdown(&mut self) {}
}

#[tokio::test(flavor = "multi_thread")]
async fn sqllogictest_files_pass_on_both_paths() {
    let site = lake();
    let folder = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/sql");
    let files = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let files: Vec<_> = files.filter(|file| file.extension().is_some_and(|extension| extension == "slt")).collect();
    assert!(!files.is_empty());
    for (file, plain) in files.iter().flat_map(|file| [(file, false), (file, true)]) {
        let mut runner = Runner::new(|| async { Ok(Lake { catalog: site.catalog("env.json"), plain }) });
        runner.run_file_async(file).await.unwrap_or_else(|error| panic!("plain={plain}: {}", error.display(false)));
    }
}

#[test]
fn long_sql_is_answered_and_sql_past_a_limit_is_refused() {
    let site = Site::with_sixteen();
    let run = |condition: String| site.query("--raster v=v.tif", &format!("SELECT COUNT(*) FROM v WHERE {condition}"));
    let nested = |depth: usize| format!("{}v > 10{}", "(".repeat(depth), ")".repeat(depth));
    run(Vec::from_iter((1..=3000).map(|n| format!("v = {}", 3 * n))).join(" OR ")).gives(json!([{"count": 5}]));
    run(nested(100)).gives(json!([{"count": 6}]));
    run(nested(101)).fails(2, "limit of 100");
    run(format!("v IN ({}1)", "1, ".repeat(22_000))).fails(2, "64 KiB");
    run(format!("{}v > 0", "v+".repeat(30_000))).fails(2, "operators deep");
}
