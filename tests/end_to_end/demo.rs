//! `quadrat demo`, the commands that it prints, and the example in `docs/serve.md`.

use std::path::Path;

use serde_json::Value;

use crate::kit::Site;

#[tokio::test]
async fn every_command_that_it_prints_works() {
    let site = Site::new();
    let printed = site.run(["demo", "Ann's demo"]).stdout;
    let (serve, others): (Vec<_>, Vec<_>) = printed.lines().skip(1).partition(|line| line.contains("quadrat serve"));
    let programs = Path::new(env!("CARGO_BIN_EXE_quadrat")).parent().unwrap();
    let path = format!("{}:{}", programs.display(), std::env::var("PATH").unwrap());
    let output = site.command("sh").args(["-ec", &others.join("\n")]).env("PATH", path).output().unwrap();
    assert!(output.status.success(), "{output:?}");

    // The workload's hexagons add up to the concession.
    std::fs::rename(site.path("Ann's demo"), site.path("demo")).unwrap();
    let table = site.read("demo/out/emissions.csv");
    let emissions = table.lines().skip(1).map(|line| line.rsplit(',').next().unwrap().parse::<f64>().unwrap());
    let sql = "SELECT SUM(whrc_aboveground_co2_emissions__Mg) AS mg FROM data WHERE umd_tree_cover_loss__year > 2020";
    let whole = site.query("--env demo/environment.json --geometry demo/concession.geojson", sql);
    whole.gives(serde_json::json!([{"mg": emissions.sum::<f64>()}]));

    let server = site.serve(&serve[0].replace("\"Ann's demo\"", "demo").replace("quadrat serve", ""));
    assert_eq!(server.get("/points/birds.json").await.json()["total"], site.read("demo/birds.csv").lines().count() - 1);
    let manual = include_str!("../../docs/serve.md");
    let between = |start: &str, end: &str| manual.split_once(start).unwrap().1.split_once(end).unwrap().0;
    let reply = server.post("/query", between("--data '", "'")).await;
    assert_eq!(reply.json(), serde_json::from_str::<Value>(between("```json", "```")).unwrap());
}

#[test]
fn it_writes_over_nothing_but_a_demo() {
    let site = Site::new();
    site.write("mine/environment.json", "mine");
    site.run(["demo", "mine"]).fails(2, "holds other files");
    assert_eq!(site.read("mine/environment.json"), "mine");
}
