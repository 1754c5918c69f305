//! Named columns of the stream as Arrow batches, which is how sinks and queries take them.

use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::{Field, Schema, SchemaRef};
use itertools::Itertools;
use quadrat_engine::Result;

use crate::expression::{Formula, Term};
use crate::mistake::Checked;
use crate::plan::Plan;
use crate::rows::{Rows, Slot};

pub struct Selection {
    formulas: Vec<Formula>,
    pub schema: SchemaRef,
}

impl Selection {
    pub fn new(plan: &Plan, columns: &[(String, Term)]) -> Checked<Self> {
        let formulas = columns.iter().map(|(_, term)| plan.formula(term)).try_collect()?;
        Ok(Self { formulas, schema: schema_of(columns) })
    }

    pub fn reads(&self) -> Vec<Slot> {
        Formula::all_reads(&self.formulas)
    }

    pub fn batch(&self, rows: &Rows) -> Result<RecordBatch> {
        let columns = self.formulas.iter().map(|formula| formula.evaluate(rows)).try_collect()?;
        let size = RecordBatchOptions::new().with_row_count(Some(rows.len));
        Ok(RecordBatch::try_new_with_options(Arc::clone(&self.schema), columns, &size)?)
    }
}

pub fn schema_of(columns: &[(String, Term)]) -> SchemaRef {
    let fields = columns.iter().map(|(name, term)| Field::new(name, term.kind.clone(), true));
    Arc::new(Schema::new(fields.collect_vec()))
}
