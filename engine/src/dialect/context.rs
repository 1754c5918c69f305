//! What DataFusion's SQL planner may see: functions, and the SELECTs over pixels. It has no files.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use datafusion::arrow::datatypes::DataType;
use datafusion::common::{TableReference, plan_err};
use datafusion::config::ConfigOptions;
use datafusion::execution::SessionState;
use datafusion::logical_expr::planner::{
    ContextProvider, ExprPlanner, PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning,
};
use datafusion::logical_expr::{AggregateUDF, HigherOrderUDF, LogicalPlan, ScalarUDF, TableSource, WindowUDF};
use datafusion::sql::planner::SqlToRel;
use datafusion::sql::sqlparser::ast::TableFactor;

use super::Statement;
use super::statement::PixelSelect;
use crate::catalog::Meanings;
use crate::{Error, RasterTable, Result, functions};

/// A statement's plan, and what its types cannot say about its rows.
#[derive(Debug)]
pub struct Planned {
    pub plan: LogicalPlan,
    /// By column, the meanings of several JSON types that it holds as text.
    pub mixed_meanings: HashMap<String, Arc<Meanings>>,
    /// The latitude and longitude columns, if each row is one pixel and has both.
    pub point_columns: Option<[String; 2]>,
}

#[derive(Debug, Default)]
pub(super) struct Notes {
    pub mixed_meanings: HashMap<String, Arc<Meanings>>,
    pub point_columns: Option<[String; 2]>,
}

impl Statement {
    pub fn plan(self, table: &RasterTable, options: &ConfigOptions) -> Result<Planned> {
        let selects = Arc::new(Selects { selects: self.selects, table: table.clone(), notes: Mutex::default() });
        let context = Context {
            options,
            planners: vec![Arc::clone(&selects) as _],
            table: None,
            expr_planners: functions::PLANNERS.clone(),
            more_scalars: None,
        };
        let plan = SqlToRel::new(&context).sql_statement_to_plan(self.outer).map_err(Error::of_planning)?;
        let Notes { mixed_meanings, point_columns } =
            std::mem::take(&mut *selects.notes.lock().unwrap_or_else(PoisonError::into_inner));
        Ok(Planned { plan, mixed_meanings, point_columns })
    }
}

#[derive(Debug)]
struct Selects {
    selects: Vec<PixelSelect>,
    table: RasterTable,
    notes: Mutex<Notes>,
}

impl RelationPlanner for Selects {
    fn plan_relation(
        &self,
        relation: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> datafusion::common::Result<RelationPlanning> {
        let select = match &relation {
            TableFactor::Table { name, .. } => name
                .to_string()
                .trim_matches('"')
                .strip_prefix('#')
                .and_then(|number| self.selects.get(number.parse::<usize>().ok()?)),
            _ => None,
        };
        let Some(select) = select else { return Ok(RelationPlanning::Original(Box::new(relation))) };
        let (plan, more) = select.plan(&self.table, context)?;
        let mut notes = self.notes.lock().unwrap_or_else(PoisonError::into_inner);
        notes.mixed_meanings.extend(more.mixed_meanings);
        notes.point_columns = more.point_columns;
        Ok(RelationPlanning::Planned(Box::new(PlannedRelation::new(plan, None))))
    }
}

pub(super) struct Context<'a> {
    options: &'a ConfigOptions,
    planners: Vec<Arc<dyn RelationPlanner>>,
    /// The one table of a query in standard SQL.
    table: Option<(&'a str, Arc<dyn TableSource>)>,
    expr_planners: Vec<Arc<dyn ExprPlanner>>,
    more_scalars: Option<&'a HashMap<String, Arc<ScalarUDF>>>,
}

impl<'a> Context<'a> {
    pub fn over_table(session: &'a SessionState, name: &'a str, table: Arc<dyn TableSource>) -> Self {
        Self {
            options: session.config_options(),
            planners: Vec::new(),
            table: Some((name, table)),
            expr_planners: [&functions::PLANNERS[..], session.expr_planners()].concat(),
            more_scalars: Some(session.scalar_functions()),
        }
    }
}

impl ContextProvider for Context<'_> {
    fn get_table_source(&self, name: TableReference) -> datafusion::common::Result<Arc<dyn TableSource>> {
        match &self.table {
            Some((own, table)) if name.table() == *own => Ok(Arc::clone(table)),
            Some((own, _)) => plan_err!("There is no table {name}; the only one is {own}"),
            None => plan_err!("{name} cannot be joined directly; select from it in a subquery, and join that"),
        }
    }

    fn get_relation_planners(&self) -> &[Arc<dyn RelationPlanner>] {
        &self.planners
    }

    fn get_expr_planners(&self) -> &[Arc<dyn ExprPlanner>] {
        &self.expr_planners
    }

    fn get_function_meta(&self, name: &str) -> Option<Arc<ScalarUDF>> {
        functions::scalar(name).or_else(|| self.more_scalars?.get(name).cloned())
    }

    fn get_higher_order_meta(&self, _: &str) -> Option<Arc<HigherOrderUDF>> {
        None
    }

    fn get_aggregate_meta(&self, name: &str) -> Option<Arc<AggregateUDF>> {
        functions::aggregate(name)
    }

    fn get_window_meta(&self, name: &str) -> Option<Arc<WindowUDF>> {
        functions::window(name)
    }

    fn get_variable_type(&self, _: &[String]) -> Option<DataType> {
        None
    }

    fn options(&self) -> &ConfigOptions {
        self.options
    }

    fn udf_names(&self) -> Vec<String> {
        functions::SCALARS.iter().map(|function| function.name().into()).chain(["isoweek".into()]).collect()
    }

    fn higher_order_function_names(&self) -> Vec<String> {
        Vec::new()
    }

    fn udaf_names(&self) -> Vec<String> {
        functions::AGGREGATES.iter().map(|function| function.name().into()).collect()
    }

    fn udwf_names(&self) -> Vec<String> {
        functions::WINDOWS.iter().map(|function| function.name().into()).collect()
    }
}
