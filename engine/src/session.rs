//! The DataFusion session in which a query runs. It has no tables, files or functions of its own to reach.

use std::sync::Arc;

use datafusion::execution::memory_pool::FairSpillPool;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::LogicalPlan;
use datafusion::optimizer::Analyzer;
use datafusion::physical_optimizer::optimizer::PhysicalOptimizer;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::prelude::SessionConfig;

use crate::rules::{TallyPixels, only_merges_tallies};
use crate::{Options, Result};

/// DataFusion's physical rules that a plan of one partition over our scan needs. The others have no statistics,
/// partitions or files to work on here, and each costs a small query the time to page its code in.
const PHYSICAL_RULES: [&str; 8] = [
    "OutputRequirements",
    "join_selection",
    "EnsureRequirements",
    "CombinePartialFinalAggregate",
    "OptimizeAggregateOrder",
    "LimitPushdown",
    "EnsureCooperative",
    "SanityCheckPlan",
];

/// Those that a merge of tallies needs. Without the second, it could run for long before it can be cancelled.
const MERGE_RULES: [&str; 2] = ["CombinePartialFinalAggregate", "EnsureCooperative"];

/// A session for one query.
///
/// # Errors
/// If DataFusion cannot set one up.
pub fn new(query: &Options) -> Result<SessionState> {
    // The scan is parallel within its one partition. Above it, one partition keeps the order of additions fixed.
    let mut config = SessionConfig::new().with_target_partitions(1).with_create_default_catalog_and_schema(false);
    let options = config.options_mut();
    options.sql_parser.enable_ident_normalization = false;
    options.sql_parser.enable_subquery_sort_elimination = false;
    options.sql_parser.parse_float_as_decimal = false;
    options.sql_parser.map_string_types_to_utf8view = false;
    let mut rules = Analyzer::new().rules;
    if !query.plain {
        rules.push(Arc::new(TallyPixels));
    }
    let mut runtime = RuntimeEnvBuilder::new();
    if let Some(bytes) = query.memory_bytes {
        runtime = runtime.with_memory_pool(Arc::new(FairSpillPool::new(bytes)));
    }
    let builder = SessionStateBuilder::new().with_config(config).with_runtime_env(runtime.build_arc()?);
    Ok(with_physical_rules(builder.with_analyzer_rules(rules), &PHYSICAL_RULES))
}

fn with_physical_rules(builder: SessionStateBuilder, names: &[&str]) -> SessionState {
    let mut rules = PhysicalOptimizer::new().rules;
    rules.retain(|rule| names.contains(&rule.name()));
    builder.with_physical_optimizer_rules(rules).build()
}

/// As [`SessionState::create_physical_plan`], but a plan that only merges one zone's tallies is not optimised. No rule
/// would improve it much, and trying them all takes as long as a small zone's scan.
pub(crate) async fn physical_plan(
    session: &SessionState,
    plan: LogicalPlan,
) -> datafusion::common::Result<Arc<dyn ExecutionPlan>> {
    let plan = session.analyzer().execute_and_check(plan, session.config_options(), |_, _| {})?;
    let (session, plan) = if only_merges_tallies(&plan) {
        (with_physical_rules(SessionStateBuilder::new_from_existing(session.clone()), &MERGE_RULES), plan)
    } else {
        (session.clone(), session.optimizer().optimize(plan, session, |_, _| {})?)
    };
    session.query_planner().create_physical_plan(&plan, &session).await
}
