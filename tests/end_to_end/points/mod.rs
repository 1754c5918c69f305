//! Point maps. Expected counts come from adding up every point by the formulae, and from h3o on each one.

mod http;
mod inputs;
mod sql;
mod tiles;

use std::collections::BTreeMap;

use serde_json::Value;

use crate::kit::{Run, Site};
use crate::server_kit::{Reply, Server};

const BIRDS: &str = "Species,Year,Lat,Lon,occCount,taxonKey,classKey,height\n\
    \"Pica, pica\",1990,55.67,12.57,3,7,212,0.1\n\
    Kea,2000,-42.94,171.56,20,8,212,NaN\n\
    =1+1,,0,0,100,212,,2.5\n\
    Fox,2010,89,180,4000,9,359,\n";

impl Site {
    /// Runs `quadrat index`, with arguments parted by spaces.
    fn index(&self, arguments: &str) -> Run {
        self.run(["index"].into_iter().chain(arguments.split(' ')))
    }

    /// A site whose folder `birds` is an index of four rows.
    fn with_birds() -> Self {
        let site = Self::new();
        site.write("birds.csv", BIRDS);
        site.index("birds.csv --out birds").counted("rows indexed");
        site
    }
}

impl Run {
    /// A number in the summary of a run that succeeded.
    #[track_caller]
    fn counted(&self, what: &str) -> u64 {
        assert_eq!(self.code, 0, "{self:?}");
        let line = self.stdout.lines().find(|line| line.contains(what)).unwrap();
        line.split_whitespace().next().unwrap().parse().unwrap()
    }
}

impl Server {
    async fn select(&self, sql: &str) -> Value {
        self.post("/sql", sql).await.json()
    }
}

impl Reply {
    /// The pixels of a `.counts` tile that are not empty, by their number.
    #[track_caller]
    fn pixels(&self) -> BTreeMap<usize, u64> {
        assert_eq!(self.status, 200, "{}", self.text());
        let counts = self.body.as_chunks().0.iter().map(|bytes| u32::from_le_bytes(*bytes).into());
        counts.enumerate().filter(|(_, count)| *count > 0).collect()
    }
}

fn encoded(text: &str) -> String {
    url::form_urlencoded::byte_serialize(text.as_bytes()).collect()
}
