//! The steps that run no program.

use quadrat_formats::GeoTiff;
use serde_json::json;

use super::{SIXTEEN, THREE};
use crate::kit::{Site, assert_close, degrees};

#[test]
fn map_swaps_and_unset_drops_or_blanks() {
    let steps = [
        "map, args: {a: 1, b: x, c: 3, row: 9}",
        "map, args: {a: '$={b}', b: '$={a}'}",
        "unset, args: {a: '$={id != 1}', c: false, b: true}",
    ];
    assert_eq!(Site::new().lines(THREE, &steps, ""), "id,lat,lon,a,b,row 0,0,0,x,1,9 1,0,1,,1,9 2,0,2,x,1,9");
}

#[test]
fn sample_reads_the_pixel_or_blends_four() {
    let site = Site::new();
    // A plane, which bilinear sampling gives back exactly, with one pixel missing.
    let plane = |_, column, row| if (column, row) == (3, 3) { -1 } else { (10 * column + row) as i16 };
    site.raster(
        "p.tif",
        &GeoTiff { nodata: Some(-1.0), options: &["TILED=YES", "BLOCKXSIZE=16", "BLOCKYSIZE=16"], ..degrees(40, 4) },
        plane,
    );
    site.write("t.csv", "lat,lon\n2.75,15.75\n3.9,0.1\n0.5,3.5\n0.5,2.75\n2,-0.1\n3,1\n");
    let rows = site.values(
        "{type: table, file: t.csv}",
        &["sample, args: {near: p.tif, blend: {file: p.tif, method: bilinear}}"],
        "near, blend",
    );
    assert_close(&rows, &json!([[151, 153.25], [0, 0], [null, null], [23, 23], [null, null], [11, 5.5]]), 1e-12);
}

#[test]
fn explode_varies_the_first_key_slowest_and_drops_empty_lists() {
    let steps = ["explode, args: {a: '$={range(0, id)}', b: [x, y]}"];
    assert_eq!(Site::new().lines(THREE, &steps, "id, a, b"), "1,0,x 1,0,y 2,0,x 2,0,y 2,1,x 2,1,y");
    assert_eq!(Site::new().lines(THREE, &["explode, args: {a: '$={if(id == 1, [5], null)}'}"], "id, a"), "1,5");
    assert_eq!(Site::new().lines(THREE, &["explode, args: {a: [], b: null}"], "id"), "");
}

#[test]
fn children_of_a_rect_follow_its_rule_on_the_finer_grid() {
    let (site, second) = (Site::new(), "filter, args: '$={id == 1}'");
    let children = site.lines(THREE, &[second, "upscale, args: {factor: 2}"], "");
    assert_eq!(children, "id,lat,lon,parent_id 2,0,1,1 3,0,1.5,1 8,0.5,1,1 9,0.5,1.5,1");
    assert_eq!(site.lines(THREE, &["neighbors"], "parent_id, id, site_id"), "0,1,1 1,0,0 1,2,2 2,1,1");
    let counted =
        ["subdivide, args: {factor: 200}", "sql, args: 'SELECT count(DISTINCT id) AS n, max(row) AS top FROM data'"];
    assert_eq!(site.lines(THREE, &counted, "n, top"), "120000,199");
}

#[test]
fn h3_steps_make_cells_and_fail_the_rows_that_have_none() {
    let (site, counted) =
        (Site::new(), "sql, args: 'SELECT h3_distance AS d, count(*) AS n FROM data GROUP BY 1 ORDER BY 1'");
    let steps = [
        "h3_ring, args: {cell: '$={h3(lat, lon, 5)}', k: '$={id}'}",
        "h3_children, args: {cell: '${id}', resolution: 6}",
        counted,
    ];
    assert_eq!(site.lines(THREE, &steps, "d, n"), "0,21 1,84 2,84");
    site.table(THREE, &["h3_ring, args: {cell: 'x${id}', k: 1}"], "").ends(3, "\"x2\" is not an H3 cell");
}

#[test]
fn sql_reads_hidden_columns_and_keeps_them_out_of_the_star() {
    let site = Site::with_sixteen();
    let sql = |text: &str| site.lines(SIXTEEN, &[&format!("sql, args: '{text}'")], "");
    assert_eq!(sql("SELECT * FROM data WHERE row = 1 AND col = 2"), "id,lat,lon,v 6,2.5,2.5,7");
    assert_eq!(sql("SELECT d.*, col FROM data d ORDER BY value DESC LIMIT 1"), "id,lat,lon,v,col 15,0.5,3.5,16,3");
    assert_eq!(sql("SELECT COUNT(*) AS n, MEDIAN(v) AS m FROM data"), "n,m 16,8.5");
    assert_eq!(
        sql("SELECT a.id, b.v FROM data a JOIN data b ON b.row = a.row + 3 AND b.col = a.col ORDER BY 1 LIMIT 2"),
        "id,v 0,13 1,14"
    );
    let rows = "(SELECT row, sum(v) AS total FROM data GROUP BY row) r";
    assert_eq!(
        sql(&format!("SELECT * FROM data JOIN {rows} USING (row) WHERE id = 4")),
        "id,lat,lon,v,total 4,2.5,0.5,5,26"
    );
    assert_eq!(
        sql(&format!("SELECT * FROM data d, {rows} WHERE d.row = r.row AND id = 4")),
        "id,lat,lon,v,row,total 4,2.5,0.5,5,1,26"
    );
    assert_eq!(
        sql("SELECT array_length([v, 2]) AS n, array_agg(id)[1] AS i FROM data WHERE v = 3 GROUP BY v"),
        "n,i 2,2"
    );
    assert_eq!(sql("SELECT v FROM data WHERE v > (SELECT max(v) - 1 FROM data)"), "v 16");
    assert_eq!(sql("SELECT sum(v) OVER (ORDER BY id) AS s FROM data ORDER BY s LIMIT 1 OFFSET 3"), "s 10");
    site.table(SIXTEEN, &["sql, args: 'SELECT v * 9223372036854775807 AS n FROM data'"], "").ends(1, "step `s1`");
}

#[test]
fn a_template_keeps_values_as_text_and_fails_only_its_row() {
    let site = Site::new();
    let template = "{${t}}|{{ t }}|{% for n in ns %}{{ n + 1 }}{% endfor %}|{{ absent | default(value=0) }}|{{ 4 // (id - 1) }}\\n";
    let steps = [
        "map, args: {t: '<{{ id }}>', ns: [1, 2]}",
        &format!("template, args: {{template: \"{template}\", output_file: 'f/${{id}}.txt', output: text}}"),
    ];
    site.table(THREE, &steps, "id").ends(3, "step `s2`: row id=1 failed");
    assert_eq!(
        (site.read("out.csv"), site.read("f/2.txt")),
        ("id\n0\n2\n".into(), "{<{{ id }}>}|<{{ id }}>|23|0|4\n".into())
    );
    site.table(THREE, &["template, on_error: skip, args: {template: a, output_file: 'f/${1 / id}'}"], "id")
        .ends(0, "is null");
    assert!(site.read("out.csv") == "id\n1\n2\n" && !site.path("f/null").exists());
}

#[test]
fn display_prints_one_line_for_each_row_even_when_quiet() {
    let site = Site::new();
    site.write(
        "w.yml",
        super::workload(
            THREE,
            &[
                "filter, args: '$={id == 2}'",
                "display",
                "map, args: {n: 1.0, s: \"a\\nb\", z: null}",
                "display, args: {label: L}",
            ],
            &[],
        ),
    );
    let shown =
        "[s2] id=2 lon=2.00000 lat=0.00000 | <empty>\n[L] id=2 lon=2.00000 lat=0.00000 | n=1, s=\"a\\nb\", z=null\n";
    assert_eq!(site.run(["run", "-q", "-w", "w.yml"]).ends(0, "").stderr, shown);
}
