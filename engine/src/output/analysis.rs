//! The two files of Global Forest Watch's contract for lists. In both, ids are text and features are in input order.

use std::io::Write;

use serde_json::{Value, json};

use super::cells::{Cell, Cells};
use super::json::{keys, write_object};
use crate::Result;
use crate::query::{About, Rows};
use crate::zones::Failure;

/// `[{"result": [rows], ID_FIELD: id}]`, with an entry for each feature that did not fail, even if it has no rows.
pub struct Analysis<W> {
    out: W,
    text: Vec<u8>,
    /// The feature whose entry is open, and the one after the last that was begun.
    open: Option<usize>,
    next: usize,
    has_entries: bool,
}

impl<W: Write> Analysis<W> {
    pub fn new(out: W) -> Self {
        Self { out, text: b"[".into(), open: None, next: 0, has_entries: false }
    }

    pub fn add(&mut self, about: &About, rows: &Rows) -> Result<()> {
        let (Some(zones), Some(labels)) = (&rows.zones, about.zones.labels()) else { return Ok(()) };
        let (columns, keys, ids) =
            (Cells::of_batch(about, &rows.batch)?, keys(about), Cells::new(labels.column(0), None)?);
        for (row, zone) in zones.values().iter().map(|&zone| zone as usize).enumerate() {
            if self.open == Some(zone) {
                self.text.push(b',');
            } else {
                self.move_to(zone, about, &ids, &keys[0]);
                self.begin(zone);
            }
            let members = keys.iter().zip(&columns).skip(labels.num_columns());
            write_object(members.map(|(key, cells)| (&key[..], cells.get(row))), &mut self.text);
        }
        self.flush()
    }

    pub fn finish(&mut self, about: &About) -> Result<&mut W> {
        if let Some(labels) = about.zones.labels() {
            self.move_to(labels.num_rows(), about, &Cells::new(labels.column(0), None)?, &keys(about)[0]);
        }
        self.text.extend(b"]\n");
        self.flush()?;
        Ok(&mut self.out)
    }

    /// Ends the open entry, and writes empty ones for the features before `feature`.
    fn move_to(&mut self, feature: usize, about: &About, ids: &Cells, id_key: &[u8]) {
        let has_failed = |zone| about.failed().is_some_and(|failures| failures.contains_key(&(zone as u32)));
        self.end(ids, id_key);
        for without_rows in (self.next..feature).filter(|&zone| !has_failed(zone)) {
            self.begin(without_rows);
            self.end(ids, id_key);
        }
    }

    fn begin(&mut self, feature: usize) {
        self.text.extend(std::mem::replace(&mut self.has_entries, true).then_some(b','));
        self.text.extend(b"{\"result\":[");
        (self.open, self.next) = (Some(feature), feature + 1);
    }

    fn end(&mut self, ids: &Cells, id_key: &[u8]) {
        if let Some(feature) = self.open.take() {
            let id = ids.get(feature).to_text().unwrap_or_default();
            self.text.extend(b"],");
            super::json::write_member((id_key, Cell::Text(&id)), &mut self.text);
            self.text.push(b'}');
        }
    }

    fn flush(&mut self) -> Result<()> {
        self.out.write_all(&self.text)?;
        self.text.clear();
        Ok(())
    }
}

/// `[{ID_FIELD: id, "detail": cause}]`. A feature with no id has null there, and its position in the detail.
pub fn failed_geometries(id_field: &str, failures: &[Failure]) -> String {
    let entry = |failure: &Failure| match &failure.id {
        Some(id) => json!({id_field: id, "detail": failure.detail}),
        None => json!({id_field: null, "detail": failure.to_string()}),
    };
    format!("{}\n", Value::from_iter(failures.iter().map(entry)))
}
