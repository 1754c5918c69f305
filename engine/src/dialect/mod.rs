//! Raster SQL, turned into a DataFusion plan.
//!
//! [`tokens`] repairs what no SQL tokenizer reads, and [`statement`] lifts out each SELECT that stands directly on
//! pixels. DataFusion plans what is left as standard SQL, and calls back through [`context`] for the lifted ones.
//! [`select`] plans those by the dialect's rules, with its expressions from [`term`], [`condition`] and
//! [`aggregate`], which hand anything that they have no rule for back to DataFusion.

mod aggregate;
mod arithmetic;
mod condition;
mod context;
mod select;
mod standard;
mod statement;
mod syntax;
mod term;
mod tokens;

pub use self::context::Planned;
pub use self::standard::StandardSql;
pub use self::statement::Statement;
