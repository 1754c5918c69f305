//! The engine as a library, in a session that is not its own.

use std::sync::Arc;

use datafusion::arrow::util::pretty::pretty_format_batches;
use datafusion::prelude::SessionContext;
use quadrat_engine::{RasterTable, TallyPixels, Zones};
use quadrat_raster::crs::Crs;
use serde_json::json;

use crate::kit::Site;

/// A degree of 10 by 10 pixels: two columns of nodata, three of crops and five of forest.
fn site() -> Site {
    let site = Site::new();
    site.tile("cover", 0, 10, &[], |column, _| u8::from(column >= 2) + u8::from(column >= 5));
    let table = json!({"rows": [{"value": 1, "meaning": "crops"}, {"value": 2, "meaning": "forest"}]});
    let layer = json!({"name": "cover", "source_uri": "cover/{tile_id}.tif", "grid": "1/10", "raster_table": table});
    site.json("env.json", &json!([layer]));
    site
}

#[tokio::test]
async fn a_view_holds_meanings_and_is_tallied_in_a_stock_session() {
    let (site, zone) = (site(), Zones::bbox([0.0, 0.0, 1.0, 1.0], Crs::Wgs84).unwrap());
    let (catalog, session) = (site.catalog("env.json"), SessionContext::new());
    session.add_analyzer_rule(Arc::new(TallyPixels));
    session.register_table("pixels", RasterTable::view(&catalog, &["cover"], &zone).await.unwrap()).unwrap();
    let run = async |sql: &str| {
        pretty_format_batches(&session.sql(sql).await.unwrap().collect().await.unwrap()).unwrap().to_string()
    };
    let sql = "SELECT cover, n * price AS total FROM (SELECT cover, COUNT(*) AS n FROM pixels GROUP BY cover) AS counts
               JOIN (VALUES ('crops', 7), ('forest', 2)) AS prices (cover, price) USING (cover) ORDER BY cover";
    assert!(run(sql).await.contains("| crops  | 210   |\n| forest | 100   |"));
    assert!(run(&format!("EXPLAIN {sql}")).await.contains("tallies"));
    assert!(run("SELECT COUNT(*) FROM pixels WHERE cover IS NULL").await.contains("| 20 "));

    let mistyped = RasterTable::view(&catalog, &["covr"], &zone).await.unwrap_err();
    assert_eq!(mistyped.to_string(), "There is no layer covr. Did you mean cover?");
}
