//! Quadrat's end-to-end tests, as one binary because each links DataFusion.
//!
//! Every test makes its own inputs, and its expected values come from arithmetic or from GDAL.
#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

mod batch;
mod contract;
mod demo;
mod faults;
mod generated;
mod kit;
mod library;
mod lists;
mod manual;
mod outputs;
mod points;
mod properties;
mod rasters;
mod recipes;
mod remote;
mod serve;
mod serve_layers;
mod serve_query;
mod server_kit;
mod sql;
mod workloads;
mod zone_files;
