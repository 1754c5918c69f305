//! Expressions, against a model that evaluates them one value at a time.

use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;
use quadrat_pipeline::{Options, Pipeline};
use serde_json::{Value, json};

use super::THREE;
use crate::kit::{Site, assert_close};

/// An expression's text with as few parentheses as its level allows, and its value where `id` is 0, 1 and 2.
#[derive(Clone, Debug)]
struct Model<T> {
    text: String,
    level: u8,
    values: [Option<T>; 3],
}

const ATOM: u8 = 8;

impl<T: Copy> Model<T> {
    fn constant(text: impl ToString, value: Option<T>) -> Self {
        Self { text: text.to_string(), level: ATOM, values: [value; 3] }
    }

    fn at(&self, level: u8) -> String {
        if self.level < level { format!("({})", self.text) } else { self.text.clone() }
    }

    fn infix<U>(
        &self,
        sign: &str,
        level: u8,
        other: &Self,
        apply: impl Fn(Option<T>, Option<T>) -> Option<U>,
    ) -> Model<U> {
        let text = format!("{} {sign} {}", self.at(level + u8::from(level == 4)), other.at(level + 1));
        Model { text, level, values: std::array::from_fn(|row| apply(self.values[row], other.values[row])) }
    }

    fn strict<U>(&self, sign: &str, level: u8, other: &Self, apply: impl Fn(T, T) -> Option<U>) -> Model<U> {
        self.infix(sign, level, other, |a, b| apply(a?, b?))
    }

    fn call(name: &str, a: &Self, b: &Self, apply: impl Fn(Option<T>, Option<T>) -> Option<T>) -> Self {
        Self { text: format!("{name}({}, b: {})", a.text, b.text), level: ATOM, ..a.infix("", 0, b, apply) }
    }
}

fn comparison(a: &Model<f64>, b: &Model<f64>, which: usize) -> Model<bool> {
    let tests = [f64::eq, f64::ne, f64::lt, f64::le, f64::gt, f64::ge];
    a.strict(["==", "!=", "<", "<=", ">", ">="][which], 4, b, |a, b| Some(tests[which](&a, &b)))
}

/// Integers stay small enough that a double holds them exactly, so one model serves both types.
fn numbers() -> impl Strategy<Value = Model<f64>> {
    let leaf = prop_oneof![
        (0..5).prop_map(|whole| Model::constant(whole, Some(f64::from(whole)))),
        (0..20).prop_map(|quarters| Model::constant(
            format!("{:.2}", f64::from(quarters) / 4.0),
            Some(f64::from(quarters) / 4.0)
        )),
        Just(Model { text: "id".into(), level: ATOM, values: [0.0, 1.0, 2.0].map(Some) }),
        Just(Model { text: "`lon`".into(), level: ATOM, values: [0.0, 1.0, 2.0].map(Some) }),
        Just(Model::constant("int('')", None)),
    ];
    leaf.prop_recursive(4, 24, 3, |inner| {
        (inner.clone(), inner.clone(), inner, 0..11usize).prop_map(|(a, b, c, which)| match which {
            0 => a.strict("+", 5, &b, |a, b| Some(a + b)),
            1 => a.strict("-", 5, &b, |a, b| Some(a - b)),
            2 => a.strict("*", 6, &b, |a, b| Some(a * b)),
            3 => a.strict("/", 6, &b, |a, b| (b != 0.0).then(|| a / b)),
            4 => a.strict("%", 6, &b, |a, b| (b != 0.0).then(|| a % b)),
            5 => Model { text: format!("-{}", a.at(7)), level: 7, values: a.values.map(|value| Some(-value?)) },
            6 => Model::call("min", &a, &b, |a, b| Some(a?.min(b?))),
            7 => Model::call("std::max", &a, &b, |a, b| Some(a?.max(b?))),
            8 => Model::call("coalesce", &a, &b, Option::or),
            9 => Model {
                text: format!("abs({})", a.text),
                level: ATOM,
                values: a.values.map(|value| Some(value?.abs())),
            },
            _ => {
                let test = comparison(&a, &b, 2);
                let values =
                    std::array::from_fn(
                        |row| if test.values[row] == Some(true) { c.values[row] } else { b.values[row] },
                    );
                Model { text: format!("if({}, else: {}, then: {})", test.text, b.text, c.text), level: ATOM, values }
            }
        })
    })
}

fn conditions() -> impl Strategy<Value = Model<bool>> {
    let leaf = (numbers(), numbers(), 0..7usize).prop_map(|(a, b, which)| match which {
        6 => Model {
            text: format!("{} == null", a.at(5)),
            level: 4,
            values: a.values.map(|value| Some(value.is_none())),
        },
        _ => comparison(&a, &b, which),
    });
    leaf.prop_recursive(3, 8, 2, |inner| {
        (inner.clone(), inner, 0..6usize).prop_map(|(a, b, which)| {
            // One side that has the deciding value decides, even if the other is null.
            let decided_by =
                |truth| move |a: Option<bool>, b| if [a, b].contains(&Some(truth)) { Some(truth) } else { a.and(b) };
            let sign = ["or", "||", "and", "&&", "not ", "!"][which];
            match which / 2 {
                0 => a.infix(sign, 1, &b, decided_by(true)),
                1 => a.infix(sign, 2, &b, decided_by(false)),
                _ => {
                    Model { text: format!("{sign}{}", a.at(3)), level: 3, values: a.values.map(|value| Some(!value?)) }
                }
            }
        })
    })
}

fn samples<T>(strategy: impl Strategy<Value = T>, count: usize) -> Vec<T> {
    let mut runner = TestRunner::deterministic();
    Vec::from_iter((0..count).map(|_| strategy.new_tree(&mut runner).unwrap().current()))
}

/// The value of each argument in each of three rows.
fn evaluate(arguments: impl IntoIterator<Item = Value>) -> Value {
    let entries =
        serde_json::Map::from_iter(arguments.into_iter().zip(0..).map(|(value, index)| (format!("c{index}"), value)));
    let columns = Vec::from_iter(entries.keys().cloned()).join(", ");
    Site::new().values(THREE, &[&format!("map, args: {}", Value::Object(entries))], &columns)
}

#[test]
fn generated_expressions_give_what_the_model_gives() {
    let numbers = samples(numbers(), 400).into_iter().map(|model| (model.text, json!(model.values)));
    let conditions = samples(conditions(), 200).into_iter().map(|model| (model.text, json!(model.values)));
    let cases = Vec::from_iter(numbers.chain(conditions));
    let found = evaluate(cases.iter().map(|(text, _)| json!(format!("$={{{text}}}"))));
    for (index, (text, expected)) in cases.iter().enumerate() {
        println!("{text}");
        assert_close(&(0..3).map(|row| found[row][index].clone()).collect(), expected, 1e-12);
    }
}

#[tokio::test]
async fn any_jumble_of_tokens_is_run_or_refused_and_never_panics() {
    let tokens = "$={ ${ } } ( ) [ ] , : ' \" ` \\ $ é id lat null true 0 1 2.5 1e 9223372036854775807 + - * / % == < ! and \
        not if( range( pad( split( int( str( coalesce( min( extract( abs( round( std:: x: 'a' [] [null] [1]";
    let token = proptest::sample::select(Vec::from_iter(tokens.split(' ')));
    let site = Site::new();
    let (mut ran, options) = (0, Options { limit: None, resume: false, dry_run: false, show: |_| {} });
    for words in samples(proptest::collection::vec(token, 1..5), 3000) {
        let step = format!("map, args: {}", json!({"v": format!("$={{{}}}", words.join(" "))}));
        site.write("w.yml", super::workload(THREE, &[&step, "display"], &[]));
        match Pipeline::compile(&site.path("w.yml"), options).await {
            Ok(pipeline) => ran += usize::from(pipeline.run().await.is_ok()),
            Err(error) => assert!(error.to_string().contains("w.yml:3: step `s1`"), "{error}"),
        }
    }
    assert!(ran > 100, "{ran}");
}

#[test]
fn edges_of_text_numbers_and_lists() {
    let cases = [
        (
            json!("${1e21} ${1.5e-7} ${2.0} ${0 - 0.0} ${123456789012345678.0}"),
            json!("1000000000000000000000 0.00000015 2 0 123456789012345680"),
        ),
        (json!(r#"a\\b \' \" \n $${x} $5 {x}"#), json!(r#"a\b ' " \n ${x} $5 {x}"#)),
        (json!("$={1} and $={2}"), json!("$={1} and $={2}")),
        (json!("$={'}${\"<${id + 1}>\"}'}"), json!("}<1>")),
        (json!("${null}|${true}|${[1, 2]}"), json!("null|true|[1,2]")),
        (json!([1, "$={id + 0.5}", null]), json!([1.0, 0.5, null])),
        (json!("$={[[], [1]]}"), json!([[], [1]])),
        (json!("$={if(id < 5, [1], [2.5])}"), json!([1.0])),
        (json!("$={if(id < 5, 1, dbgfib(93) + 9223372036854775807 * 2)}"), json!(1)),
        (json!("$={if(id > 5, dbgfib(id + 93), null)}"), json!(null)),
        (json!("$={if(true, null, null)}"), json!(null)),
        (json!("$={coalesce(null, null)}"), json!(null)),
        (json!("$={dbgfib(92)}"), json!(7_540_113_804_746_346_429_i64)),
        (json!("$={int('9007199254740993')}"), json!(9_007_199_254_740_993_i64)),
        (json!("$={[int('x'), int('nan'), int(true), int(-2.7)]}"), json!([null, null, 1, -2])),
        (json!("$={[round(2.5), round(-2.5), round(1250, -2), round(0.1, 400)]}"), json!([3.0, -3.0, 1300.0, 0.1])),
        (
            json!("$={[sqrt(-1) > 0, ln(0) < 0, -0.0 == 0, 'a' < 'b', null == null]}"),
            json!([null, null, true, true, true]),
        ),
        (
            json!("$={[pad('é', 3), pad(12345, 2), pad(true, 5, '*'), str(null), greet('A', null)]}"),
            json!(["  é", "12345", "*true", null, null]),
        ),
        (
            json!("$={[extract('ab', 'x'), extract('ab', '(x)?b'), trim(' a\n'), ew(0, 1), ns(5.5, 0)]}"),
            json!([null, null, "a", "0_0E", "6N"]),
        ),
        (
            json!("$={[range(0, 0), range(3, 1), range(null, 1), range(0, 5, step: 2)]}"),
            json!([[], [], null, [0, 2, 4]]),
        ),
    ];
    let found = evaluate(cases.iter().map(|(argument, _)| argument.clone()));
    assert_close(&found[0], &cases.iter().map(|(_, expected)| expected.clone()).collect(), 0.0);
}

#[test]
fn overflow_stops_the_run_even_if_nothing_reads_it_but_a_filter_guards_it() {
    let site = Site::new();
    for expression in
        ["9223372036854775807 + id", "abs(-9223372036854775807 - id % 2)", "int(1e19 * id)", "dbgfib(91 + id)"]
    {
        let step = format!("map, args: {{v: '$={{{expression}}}'}}");
        site.table(THREE, &[&step], "id").ends(1, "step `s1`");
        assert_eq!(site.lines(THREE, &["filter, args: '$={id == 0}'", &step], "id"), "0");
    }
}

#[test]
fn an_expression_at_the_limits_runs_and_one_past_them_is_refused() {
    let (site, map) = (Site::new(), |text: String| format!("map, args: {{v: '$={{{text}}}'}}"));
    let (chain, nest) = (
        |count| map(format!("id{}", " + 1".repeat(count))),
        |count| map(format!("{}id{}", "abs(".repeat(count), ")".repeat(count))),
    );
    assert_eq!(site.lines(THREE, &[&chain(2000)], "v"), "2000 2001 2002");
    assert_eq!(site.lines(THREE, &[&nest(199)], "v"), "0 1 2");
    site.table(THREE, &[&chain(100_000)], "").ends(2, "limit of 2000 operators");
    site.table(THREE, &[&nest(100_000)], "").ends(2, "limit of 200 levels");
    site.table(THREE, &[&map("range(0, 1000001 * id)".into())], "").ends(1, "limit of 1000000");
}
