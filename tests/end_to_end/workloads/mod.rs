//! `quadrat run`.

mod commands;
mod domains;
mod expressions;
mod manual;
mod mistakes;
mod sinks;
mod steps;

use serde_json::{Value, json};

use crate::kit::{Run, Site};

/// Three cells in a row, with ids and longitudes 0, 1 and 2.
const THREE: &str = "{type: rect, bbox: [0, 0, 3, 1], resolution: 1}";
/// The raster of [`Site::with_sixteen`].
const SIXTEEN: &str = "{type: raster, file: v.tif, bands: [v]}";

/// A workload with each step, given as its type and the rest of its keys, on a line of its own from line 3.
fn workload(domain: &str, steps: &[&str], sinks: &[&str]) -> String {
    let items = |items: &[&str], prefix: &str| {
        String::from_iter(
            items.iter().zip(1..).map(|(item, number)| format!("  - {{name: {prefix}{number}, type: {item}}}\n")),
        )
    };
    format!("domain: {domain}\npipeline:\n{}sink:\n{}", items(steps, "s"), items(sinks, "out"))
}

impl Site {
    fn workload(&self, domain: &str, steps: &[&str], sinks: &[&str]) -> Run {
        self.write("w.yml", workload(domain, steps, sinks));
        self.run(["run", "w.yml"])
    }

    /// Runs steps into `out.csv`, with these columns or else all.
    fn table(&self, domain: &str, steps: &[&str], columns: &str) -> Run {
        let columns = if columns.is_empty() { "null".into() } else { format!("[{columns}]") };
        self.workload(domain, steps, &[&format!("csv, args: {{output_file: out.csv, columns: {columns}}}")])
    }

    /// The lines of a run that must succeed, parted by spaces, with the header only if `columns` is empty.
    #[track_caller]
    fn lines(&self, domain: &str, steps: &[&str], columns: &str) -> String {
        self.table(domain, steps, columns).ends(0, "");
        Vec::from_iter(self.read("out.csv").lines().skip(usize::from(!columns.is_empty()))).join(" ")
    }

    /// The rows of a run that must succeed, as lists of typed values.
    #[track_caller]
    fn values(&self, domain: &str, steps: &[&str], columns: &str) -> Value {
        self.workload(domain, steps, &[&format!("geojson, args: {{output_file: out.json, columns: [{columns}]}}")])
            .ends(0, "");
        let document: Value = serde_json::from_str(&self.read("out.json")).unwrap();
        let row = |feature: &Value| json!(Vec::from_iter(feature["properties"].as_object().unwrap().values()));
        document["features"].as_array().unwrap().iter().map(row).collect()
    }

    /// A raster's first band as GDAL reads it, row by row and parted by spaces.
    fn pixels(&self, name: &str) -> String {
        let points = self.tool(&format!("gdal_translate -q -of XYZ {name} /vsistdout/"));
        Vec::from_iter(points.lines().map(|line| line.rsplit(' ').next().unwrap())).join(" ")
    }

    fn has_unfinished_files(&self) -> bool {
        self.path("")
            .read_dir()
            .unwrap()
            .any(|entry| entry.unwrap().file_name().to_string_lossy().starts_with(".quadrat-"))
    }
}

impl Run {
    #[track_caller]
    fn ends(&self, code: i32, said: &str) -> &Self {
        assert!(self.code == code && self.stderr.contains(said), "{self:?}");
        self
    }
}
