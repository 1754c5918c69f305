//! What `quadrat index` reads, leaves out and refuses.

use std::io::{Cursor, Write};
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use datafusion::arrow::array::{
    ArrayRef, Decimal128Array, Float32Array, Float64Array, Int32Array, ListBuilder, RecordBatch, StringArray,
    StringBuilder,
};
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::prelude::{ParquetReadOptions, SessionContext};
use object_store::ObjectStoreExt;
use serde_json::json;
use zip::write::SimpleFileOptions;

use super::BIRDS;
use crate::kit::Site;

const DOWNLOAD: &str = "gbifID\tlocality\tcountryCode\toccurrenceStatus\tindividualCount\tdecimalLatitude\tdecimalLongitude\teventDate\ttaxonKey\tissue\thasGeospatialIssues\n\
    1\t\"Etosha\tNA\tPRESENT\t50\t-19\t16\t2011\t4QHKG\tA;B\tfalse\n\
    2\tpan\" \t\t\t\t-19.5\t16.5\t2012\t212\t\t\n\
    3\t\tNA\tabsent\t\t-19\t16\t\t212\t\tfalse\n\
    4\t\tNA\tPRESENT\t\t0\t0\t\t212\tZERO\ttrue\n\
    5\t\tNA\tPRESENT\t\t\t16\t\t212\t\tfalse\n\
    6\t\tNA\tPRESENT\t\t91\t16\t\t212\t\tfalse\n\
    7\t\tNA\tPRESENT\t\t1\tNaN\t\t212\t\tfalse\n";

fn zipped(members: &[(&str, &str)]) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, text) in members {
        archive.start_file(*name, SimpleFileOptions::default().large_file(true)).unwrap();
        archive.write_all(text.as_bytes()).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

fn parquet<const N: usize>(columns: [(&str, ArrayRef); N]) -> Vec<u8> {
    let batch = RecordBatch::try_from_iter(columns).unwrap();
    let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), None).unwrap();
    writer.write(&batch).unwrap();
    writer.into_inner().unwrap()
}

fn files_in(site: &Site, folder: &str) -> Vec<String> {
    let names =
        std::fs::read_dir(site.path(folder)).unwrap().map(|file| file.unwrap().file_name().into_string().unwrap());
    std::collections::BTreeSet::from_iter(names).into_iter().collect()
}

#[tokio::test]
async fn gbifs_downloads_have_no_quoting_and_rows_are_left_out_by_reason() {
    let site = Site::new();
    site.write("simple", zipped(&[("0001.csv", DOWNLOAD)]));
    site.write("archive.zip", zipped(&[("verbatim.txt", BIRDS), ("occurrence.txt", DOWNLOAD), ("meta.xml", "<a/>")]));
    for input in ["simple", "archive.zip"] {
        let run = site.index(&format!("{input} --out gbif"));
        let reasons =
            ["rows read", "no coordinates", "out of range", "absent", "geospatial", "rows indexed", "records"];
        assert_eq!(reasons.map(|reason| run.counted(reason)), [7, 1, 2, 1, 1, 2, 2]);
    }
    assert_eq!(site.index("simple --out all --keep-all").counted("rows indexed"), 4);
    let server = site.serve("--points gbif=gbif");
    assert_eq!(
        server.select("SELECT locality, countrycode, eventdate, taxonkey, issue FROM gbif ORDER BY gbifid").await,
        json!([
            {"locality": "\"Etosha", "countrycode": "NA", "eventdate": "2011", "taxonkey": "4QHKG", "issue": ["A", "B"]},
            {"locality": "pan\" ", "countrycode": null, "eventdate": "2012", "taxonkey": "212", "issue": null},
        ])
    );
    for filter in ["issue=B", "taxon=4QHKG", "taxon=212", "countryCode=NA"] {
        assert_eq!(server.get(&format!("/points/gbif.json?{filter}")).await.json()["total"], 1, "{filter}");
    }
}

#[tokio::test]
async fn a_snapshots_files_may_be_empty_nameless_and_of_different_types() {
    let (site, mut names) = (Site::new(), ListBuilder::new(StringBuilder::new()));
    names.append_value([Some("Ann"), Some("Bo")]);
    let text = |text: &str| Arc::new(StringArray::from(vec![text])) as ArrayRef;
    let (single, double) = (Arc::new(Float32Array::from(vec![1.5])), Arc::new(Float64Array::from(vec![2.0])));
    let key = Arc::new(Int32Array::from(vec![212]));
    site.write("in/000000", parquet([("LAT", single), ("lon", text("3")), ("taxonkey", key), ("by", text("Bo"))]));
    site.write("in/000001", "");
    site.write("in/_SUCCESS", "done");
    let (longitude, weight) = (double.clone(), double.clone());
    site.write(
        "in/a b%/000002",
        parquet([
            ("lat", double),
            ("lon", longitude),
            ("taxonkey", text("Q")),
            ("by", Arc::new(names.finish())),
            ("occcount", weight),
        ]),
    );
    // The second run must not read the first one's files.
    for _ in 0..2 {
        assert_eq!(site.index("in --out in").counted("records"), 3);
    }
    assert_eq!(
        site.serve("--points p=in").select("SELECT * EXCEPT (mercator_x, mercator_y) FROM p ORDER BY lat").await,
        json!([
            {"lat": 1.5, "lon": 3, "taxonkey": "212", "by": ["Bo"], "occcount": 1},
            {"lat": 2, "lon": 2, "taxonkey": "Q", "by": ["Ann", "Bo"], "occcount": 2},
        ])
    );
}

#[tokio::test]
async fn a_filters_number_is_not_rounded_to_its_columns_type() {
    let site = Site::new();
    let degrees = || Arc::new(Float64Array::from(vec![-0.0, 0.0, 1.0])) as ArrayRef;
    let tenths = Arc::new(Decimal128Array::from(vec![1, 15, 16]).with_precision_and_scale(5, 1).unwrap());
    site.write("a.parquet", parquet([("lat", degrees()), ("lon", degrees()), ("depth", tenths)]));
    site.index("a.parquet --out a").counted("records");
    let server = site.serve("--points a=a");
    for (filter, total) in [
        ("depth=0.1", 1),
        ("depth=1.54", 0),
        ("depth=1.54,", 1),
        ("depth=,1.56", 2),
        ("depth=,1e9", 3),
        ("lat=0", 2),
        ("lat=0,", 3),
        ("lat=,-0", 2),
    ] {
        assert_eq!(server.get(&format!("/points/a.json?{filter}")).await.json()["total"], total, "{filter}");
    }
}

#[tokio::test]
async fn a_table_as_spreadsheets_save_it_gives_the_same_rows() {
    let clean = "code,lat,lon,depth,note\n007,1.5,-2.25,0.5,\"a \"\"b\"\"\"\n12,3,4,NA,NA\n";
    let utf16 =
        Vec::from_iter(format!("\u{feff}{}", clean.replace(',', "\t")).encode_utf16().flat_map(u16::to_le_bytes));
    let variants = [
        clean.into(),
        format!("\u{feff}Survey\r\n\r\n{},,,,\r\n", clean.replace('\n', "\r\n")).into_bytes(),
        clean.replace(',', ";").replace('.', ",").replace("lat", " LAT ").into_bytes(),
        clean.trim_end().replace('\n', "\r").into_bytes(),
        zipped(&[("__MACOSX/._a.csv", "x"), ("a.csv", clean)]),
        utf16,
    ];
    let (site, mut flags) = (Site::new(), String::new());
    for (number, variant) in variants.iter().enumerate() {
        site.write("table.csv", variant);
        assert_eq!(site.index(&format!("table.csv --out t{number}")).counted("rows read"), 2);
        flags += &format!(" --points t{number}=t{number}");
    }
    let server = site.serve(&flags);
    for number in 0..variants.len() {
        assert_eq!(
            server.select(&format!("SELECT code, lat, lon, depth, note FROM t{number} ORDER BY lat")).await,
            json!([
                {"code": "007", "lat": 1.5, "lon": -2.25, "depth": 0.5, "note": "a \"b\""},
                {"code": "12", "lat": 3, "lon": 4, "depth": null, "note": "NA"},
            ]),
            "variant {number}"
        );
    }
}

#[test]
fn a_stray_word_among_numbers_is_pointed_out() {
    let site = Site::new();
    site.write("a.csv", "lat,lon,year,name,\n−1,1,old,a,\n1,1,1990,b,\n1,1,1991,7,\n");
    let run = site.index("a.csv --out a");
    assert!(run.stdout.ends_with("3 records in all\nyear is text, not numbers: it holds \"old\"\n"), "{run:?}");
    assert!(!site.read("a/_index.json").contains("column_5"));
}

#[tokio::test]
async fn narrowing_the_columns_merges_rows_and_adds_their_weights() {
    let site = Site::new();
    site.write(
        "a.csv",
        "id,north,east,kind,n\n1,1,1,a,2\n2,1,1,b,3\n3,1,1,a,4\n4,1,1,,5\n5,1,1,,\n6,2,1,a,7\n7,1,1,a,9\n",
    );
    let run = site.index("a.csv --out a --lat North --lon east --weight n --columns KIND --where id<7");
    assert_eq!(["--where", "merged", "records"].map(|what| run.counted(what)), [1, 4, 22]);
    assert_eq!(site.index("a.csv --out b --lat north --lon east --columns kind").counted("records"), 7);
    assert_eq!(site.index("a.csv --out none --lat north --lon east --where id<0").counted("records"), 0);
    let server = site.serve("--points a=a --points b=b --points none=none");
    let rows = server.select("SELECT array_agg(n ORDER BY north, kind) AS n FROM a").await;
    assert_eq!(rows, json!([{"n": [6, 3, 6, 7]}]));
    assert_eq!(server.select("SELECT max(occcount) AS n FROM b").await, json!([{"n": 3}]));
    server.get("/points/a/0/0/0.png?id=1").await.fails(400, "no column id");
    assert!(server.get("/points/none/0/0/0.counts?kind=a").await.pixels().is_empty());
    assert_eq!(server.select("SELECT count(*) AS n FROM none").await, json!([{"n": 0}]));
}

#[test]
fn bad_input_is_named_and_costs_no_index() {
    let site = Site::with_birds();
    let before = files_in(&site, "birds");
    let (download, birds) = (zipped(&[("1.csv", &format!("{DOWNLOAD}8\tshort\n"))]), zipped(&[("b.csv", BIRDS)]));
    let cases: [(&[u8], &str, &str); 16] = [
        (b"lat,lon\r\n1,2\r\n\r\n3\r\n", "", "bad.csv: line 4 has 1 cells"),
        (b"lat,lon,a\n1,2,\"x\ny\"\n1,2,3,4\n", "", "bad.csv: line 4 has 4 cells"),
        (b"lat,lon,a\n1,2,x\n1,2,\"y\n1,2,z\n", "", "line 3 opens a quote"),
        (b"lat,lon\n1,2\n55 N,2\n", "", "line 3: lat is \"55 N\""),
        (b"lat,lon,a\n1,2,caf\xe9\n", "", "line 2 is not UTF-8"),
        (b"lat;lon;occcount\n1;2;1.000\n", "", "line 2: occcount"),
        (b"lat,lon,occcount\n1,2,-1\n", "", "line 2: occcount"),
        (b"lat,lon,A,a\n1,2,3,4\n", "", "two columns are named a"),
        (b"north,east\n1,2\n", "", "--lat and --lon"),
        (b"PAR1 and no more", "", "bad.csv: it is damaged"),
        (&download, "", "bad.csv: 1.csv: line 9 has 2 cells"),
        (&birds[..birds.len() / 2], "", "bad.csv: it is damaged"),
        (&birds, " --columns yeer", "Did you mean year?"),
        (&birds, " --where species", "true or false"),
        (&birds, " --where species=1", "where, on species: "),
        (&birds, " ./bad.csv", "twice"),
    ];
    for (contents, flags, cause) in cases {
        site.write("bad.csv", contents);
        site.index(&format!("bad.csv --out birds{flags}")).fails(2, cause);
        assert_eq!(files_in(&site, "birds"), before);
    }
    site.index("missing.csv --out birds").fails(2, "missing.csv: it does not exist");
}

#[tokio::test]
async fn an_interrupted_run_leaves_the_previous_index_and_a_finished_one_takes_over() {
    let site = Site::with_birds();
    let (before, server) = (files_in(&site, "birds"), site.serve("--points birds=birds"));
    site.write("many.csv", format!("lat,lon\n{}", "1,2\n".repeat(3_000_000)));
    for (signal, code) in [("-INT", Some(130)), ("-TERM", Some(130)), ("-KILL", None)] {
        let mut command = site.command(env!("CARGO_BIN_EXE_quadrat"));
        let mut run = command.args(["index", "many.csv", "--out", "birds"]).stdout(Stdio::null()).spawn().unwrap();
        while files_in(&site, "birds") == before {
            std::thread::sleep(Duration::from_millis(1));
        }
        site.tool(&format!("kill {signal} {}", run.id()));
        assert_eq!(run.wait().unwrap().code(), code);
        assert!(code.is_none() || files_in(&site, "birds") == before);
    }
    assert_eq!(site.serve("--points birds=birds").get("/points/birds.json").await.json()["total"], 4123);

    let old = server.get("/points/birds.json").await;
    site.index("birds.csv --out birds --where year=2000").counted("records");
    assert_eq!(files_in(&site, "birds").len(), before.len());
    let mut new = server.get("/points/birds.json").await;
    for _ in 0..100 {
        if new.header("etag") == old.header("etag") {
            tokio::time::sleep(Duration::from_millis(100)).await;
            new = server.get("/points/birds.json").await;
        }
    }
    assert_eq!([&old.json()["total"], &new.json()["total"]], [4123, 20]);
}

#[tokio::test]
async fn an_index_is_plain_parquet_and_says_its_format() {
    let site = Site::with_birds();
    let context = SessionContext::new();
    let table = context.read_parquet(site.path("birds").display().to_string(), ParquetReadOptions::default()).await;
    assert_eq!(table.unwrap().count().await.unwrap(), 4);
    site.write("birds/_index.json", site.read("birds/_index.json").replace("\"format\":1,", "\"format\":99,"));
    site.run(["serve", "--port", "0", "--points", "a=birds"]).fails(2, "index format 99");
    site.run(["serve", "--port", "0", "--points", "a=birds.csv"]).fails(2, "not an index");
}

#[tokio::test(flavor = "multi_thread")]
async fn points_are_read_from_s3_and_served_from_it() {
    let mut site = Site::new();
    let (_emulator, bucket) = crate::remote::s3(&mut site);
    let degrees = || Arc::new(Float64Array::from(vec![-30.0])) as ArrayRef;
    bucket.put(&"in/a.zip".into(), zipped(&[("b.csv", BIRDS)]).into()).await.unwrap();
    bucket.put(&"in/000000".into(), parquet([("lat", degrees()), ("lon", degrees())]).into()).await.unwrap();
    for _ in 0..2 {
        assert_eq!(site.index("s3://lake/in --out s3://lake/index").counted("records"), 4124);
    }
    site.index("s3://lake/typo --out s3://lake/index").fails(2, "does not exist");
    let server = site.serve("--points birds=s3://lake/index");
    let pixels = server.get("/points/birds/0/0/0.counts?classkey=212").await.pixels();
    assert_eq!(Vec::from_iter(pixels.into_values()), [3, 20]);
    assert_eq!(server.select("SELECT sum(occcount) AS n FROM birds").await, json!([{"n": 4124}]));
}
