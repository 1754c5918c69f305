//! Workloads: points from one domain, streamed through steps into sinks.
//!
//! [`Pipeline::compile`] reads a workload, opens its inputs and checks every step, so that a mistake is found before
//! any row. [`Pipeline::run`] then streams the rows. Expressions become DataFusion's, and are evaluated on every core
//! a batch at a time. Rows keep their order, and no step is moved across another.

mod columns;
mod domains;
mod expression;
mod lattice;
mod mistake;
mod monitor;
mod pipeline;
mod plan;
mod rasters;
mod reporter;
mod rows;
mod selection;
mod sinks;
mod spool;
mod steps;
mod widening;
mod workload;

pub use monitor::{Monitor, Progress};
pub use pipeline::{Options, Outcome, Pipeline};
pub use workload::schema;
