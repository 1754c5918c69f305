//! A wrong workload is refused before anything runs, with its place and the nearest valid name.

use super::{SIXTEEN, THREE, workload};
use crate::kit::Site;

const TOUCH: &str = "cmd, args: {cmd: touch ran}";

#[test]
fn a_wrong_step_is_named_with_its_line() {
    let site = Site::with_sixteen();
    for (step, said) in [
        ("std::fliter, args: true", "Did you mean filter?"),
        ("filter, args: '$={latt > 0}'", "Did you mean lat?"),
        ("filter, args: 'v > 3'", "must be bool"),
        ("filter, args: '$={1 < v < 3}'", "a < b and b < c"),
        ("filter, args: true, on_eror: skip", "Did you mean on_error?"),
        ("filter, args: true, on_error: skp", "Did you mean skip?"),
        ("map, args: {a: '$={sqr(v)}'}", "Did you mean sqrt?"),
        ("map, args: {a: '$={round(v, digit: 1)}'}", "Did you mean digits?"),
        ("map, args: {a: '$={sum(a: 1, 2)}'}", "must come first"),
        ("map, args: {a: '$={pow(2)}'}", "needs `y`"),
        ("map, args: {a: '$={site_id * 2}'}", "in `site_id * 2`"),
        ("map, args: {a: '$={if(v > 1, 1, site_id)}'}", "one type"),
        ("map, args: {a: '$={h3(lat, lon, 16)}'}", "from 0 to 15"),
        ("map, args: {a: '$={extract(site_id, \"(\")}'}", "pattern"),
        ("map, args: {a: 'open ${v'}", "ends too soon"),
        ("unset, args: [lon]", "cannot be changed"),
        ("unset, args: {w: false}", "`w` is not defined"),
        ("explode, args: {a: 1}", "must be a list"),
        ("subdivide, args: {factor: 0}", "from 1 to"),
        ("subdivide, args: {factor: 1000000000}", "over the limit"),
        ("subdivide, args: {factor: '$={v}'}", "same for every row"),
        ("sample, args: {a: {file: v.tif, band: 2}}", "from 1 to 1"),
        ("sample, args: {a: {file: v.tif, method: bilenear}}", "Did you mean bilinear?"),
        ("template, args: {template: x}", "`output_file`"),
        ("template, args: {template: '{{ lt }}', output: t}", "`lt` is not defined"),
        ("template, args: {template: '{% if v %}', output: t}", "not valid"),
        ("template, args: {template_file: none.tpl, output: t}", "none.tpl"),
        ("cmd, args: {cmd: \"echo 'a\"}", "quote is not closed"),
        ("cmd, args: {cmd: x, stdout: a, stdout_file: b}", "not both"),
        ("cmd, args: {cmd: x, stdout: a, stderr: a}", "two columns"),
        ("cmd, args: {cmd: x, parallelism: 0}", "from 1 to 4096"),
        ("cmd, args: {cmd: x, stdout_json: {a: integer}}", "The choices are int, float"),
        ("cmd, args: {cmd: 'env A=1 /bin/bash -eo pipefail -c \"echo ${v}\"'}", "through `env`"),
        ("cmd, args: {cmd: [zsh, -ec, '$={site_id}']}", "through `env`"),
        ("sql, args: SELECT latt FROM data", "Did you mean lat?"),
        ("sql, args: SELECT * FROM other", "the only one is data"),
        ("sql, args: DROP TABLE data", "one SELECT"),
    ] {
        site.table(SIXTEEN, &[TOUCH, step], "").ends(2, said).ends(2, "error: w.yml:4: step `s2`: ");
    }
    site.table(SIXTEEN, &["cmd, args: {cmd: cat, stdin_file: none.txt}"], "").ends(2, "none.txt");
    assert!(!site.path("ran").exists() && !site.path("out.csv").exists() && !site.path(".quadrat").exists());
}

#[test]
fn a_wrong_sink_or_domain_is_too() {
    let site = Site::with_sixteen();
    for (sink, said) in [
        ("csv, args: {output_file: sub/../a.csv}", "sink `out1` writes"),
        ("csv, args: {output_file: ./v.tif}", "is an input"),
        ("csv, args: {output_file: .}", "is a folder"),
        ("csv, args: {output_file: b.csv, columns: [vv]}", "Did you mean v?"),
        ("csv, args: {output_file: b.csv, delimiter: ab}", "one ASCII character"),
        ("geotiff, args: {output_file: b.tif, dtype: int16}", "needs `nodata`"),
        ("geotiff, args: {output_file: b.tif, dtype: uint8, nodata: -1}", "uint8 holds"),
        ("geotiff, args: {output_file: b.tif, columns: [site_id]}", "is text"),
        ("geotiff, args: {output_file: b.tif, resolution: 1}", "both `bbox` and `resolution`"),
    ] {
        site.workload(SIXTEEN, &[TOUCH], &["csv, args: {output_file: a.csv}", sink])
            .ends(2, said)
            .ends(2, "w.yml:6: sink `out2`: ");
    }
    for (domain, said) in [
        ("{type: rect, bbox: [0, 0, 1, 1], resolution: 2}", "empty"),
        ("{type: rect, bbox: [0, 0, 1, 1], resolution: 0}", "above 0"),
        ("{type: rect, bbox: [0, 0, 1, 1], resolution: 1e-300}", "over the limit"),
        ("{type: rect, bbox: [0, 0, 1, 1], resolution: 1, sample_siz: 1}", "Did you mean sample_size?"),
        ("{type: raster, file: v.tif, layer_index: 1}", "counts from 0"),
        ("{type: raster, file: v.tif, bands: [a, b]}", "2 names"),
        ("{type: vector, file: none.gpkg}", "none.gpkg"),
    ] {
        site.workload(domain, &[TOUCH], &[]).ends(2, said).ends(2, "w.yml:1: domain: ");
    }
    let (ring, summed) =
        ("h3_ring, args: {cell: '8075fffffffffff', k: 0}", "sql, args: 'SELECT sum(v) AS n FROM data'");
    site.workload(SIXTEEN, &[ring, "neighbours"], &[]).ends(2, "for a grid");
    site.workload(SIXTEEN, &[ring], &["geotiff, args: {output_file: b.tif}"]).ends(2, "`like: other.tif`");
    site.workload(SIXTEEN, &[summed], &["geojson, args: {output_file: b.json}"]).ends(2, "needs `lat`");
    assert!(!site.path("ran").exists() && !site.path("a.csv").exists());
}

#[test]
fn the_line_is_that_of_the_argument_in_yaml_and_in_json() {
    let site = Site::new();
    site.write("w.yml", format!("\u{feff}domain: {THREE}\r\npipeline:\r\n  - name: m\r\n    type: map\r\n    args:\r\n      y: no\r\n      b: ${{c}}\r\n"));
    site.run(["run", "w.yml"]).ends(2, "w.yml:7: step `m`: `c` is not defined. Columns here: id, lat, lon");
    site.write(
        "w.json",
        "{\n\t\"domain\": {\"type\": \"rect\",\n\t\t\"bbox\": [0, 0, 1, 1],\n\t\t\"resolutoin\": 1}\n}",
    );
    site.run(["run", "w.json"]).ends(2, "w.json:4: domain: unknown key `resolutoin`. Did you mean resolution?");
    site.write("w.yml", format!("domain: {THREE}\nsinks: []"));
    site.run(["run", "w.yml"]).ends(2, "w.yml:2: unknown key `sinks`. Did you mean sink?");
    site.write("w.yml", format!("domain: {THREE}\npipeline: [a\nsink: ]]"));
    site.run(["run", "w.yml"]).ends(2, "not valid YAML");
    site.write("w.yml", workload(THREE, &["void, args: 1", "void, args: 1"], &[]).replace("s2", "s1"));
    site.run(["run", "w.yml"]).ends(2, "w.yml:4: step `s1`: two steps are named `s1`");
}

#[test]
fn a_workload_at_the_limits_runs_and_one_past_them_is_refused() {
    let (site, steps) = (Site::new(), ["map, args: {n: '$={n + 1}'}", "explode, args: {k: [1]}"].repeat(500));
    let steps = [&["map, args: {n: 0}"], &steps[..]].concat();
    assert_eq!(site.lines(THREE, &steps[..1000], "n"), "500 500 500");
    site.table(THREE, &steps, "").ends(2, "limit of 1000");
    site.write("w.yml", "#".repeat(9 << 20));
    site.run(["run", "w.yml"]).ends(2, "limit of 8 MiB");
    site.write("w.yml", format!("domain: {}", "[".repeat(100_000)));
    site.run(["run", "w.yml"]).ends(2, "not valid YAML");
}
