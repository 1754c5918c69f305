//! Workloads that stream points from a GIS file through steps into sinks.
