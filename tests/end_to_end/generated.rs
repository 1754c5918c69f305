//! The parsers that are ours, and the shortcuts that must change no answer, on generated input.

use h3o::{LatLng, Resolution};
use proptest::prelude::*;
use proptest::sample::select;
use quadrat_engine::catalog::Environment;
use quadrat_engine::{Catalog, Error, Zones};
use quadrat_formats::{Gdal, GeoTiff};
use quadrat_raster::crs::Crs;
use serde_json::{Value, json};

use crate::kit::{self, Site, assert_close, degrees};
use crate::properties::check;

/// An expression as text, how tightly its last operator binds, and its value at the codes 1 to 9.
#[derive(Clone, Debug)]
struct Written<T> {
    text: String,
    level: u8,
    values: [T; 9],
}

const ATOM: u8 = 9;

impl<T: Copy> Written<T> {
    fn new(text: String, level: u8, value: impl Fn(usize) -> T) -> Self {
        Self { text, level, values: std::array::from_fn(value) }
    }

    /// The text, in parentheses only if it binds less tightly than `level`.
    fn within(&self, level: u8) -> String {
        if self.level < level { format!("({})", self.text) } else { self.text.clone() }
    }
}

fn nine_codes() -> Site {
    let site = Site::new();
    site.tile("v", 0, 3, &[], |column, row| (1 + column + 3 * row) as u8);
    site
}

/// Runs SQL over the layer `v`, and `c`, which is `calc` of it.
async fn run(site: &Site, calc: &str, sql: &str) -> quadrat_engine::Result<Value> {
    let stored = json!({"name": "v", "source_uri": site.path("v/{tile_id}.tif"), "grid": "1/3"});
    let derived = json!({"name": "c", "source_layer": "v", "calc": calc, "no_data": null});
    let catalog = Catalog::from(Environment::new(json!([stored, derived]))?).into();
    kit::rows(sql, &catalog, Zones::bbox([0.0, 0.0, 1.0, 1.0], Crs::Wgs84)?, false).await
}

/// Arithmetic with Python's precedence and no needless parentheses.
fn any_calc() -> impl Strategy<Value = Written<f64>> {
    type Operation = (&'static str, u8, fn(f64, f64) -> f64);
    let binary: Vec<Operation> = vec![
        ("+", 4, |a, b| a + b),
        ("-", 4, |a, b| a - b),
        ("*", 5, |a, b| a * b),
        ("<", 1, |a, b| (a < b).into()),
        (">=", 1, |a, b| (a >= b).into()),
        ("==", 1, |a, b| (a == b).into()),
    ];
    let by_constant: Vec<Operation> =
        vec![("/", 5, |a, b| a / b), ("//", 5, |a, b| (a / b).floor()), ("%", 5, |a, b| a - b * (a / b).floor())];
    let number = |value: f64| Written::new(value.to_string(), if value < 0.0 { 6 } else { ATOM }, |_| value);
    let join = |(left, (sign, level, apply), right): (Written<f64>, Operation, Written<f64>)| {
        let text = format!("{} {sign}{}", left.within(level.max(2)), right.within(level + 1));
        Written::new(text, level, |at| apply(left.values[at], right.values[at]))
    };
    let input = Just(Written::new("A".into(), ATOM, |at| 1.0 + at as f64));
    prop_oneof![input, select(vec![0.0, 0.25, 1.0, 3.0, 7.0]).prop_map(number)].prop_recursive(4, 16, 3, move |term| {
        let unary = |write: fn(&Written<f64>) -> String, level, apply: fn(f64) -> f64| {
            term.clone().prop_map(move |of| Written::new(write(&of), level, |at| apply(of.values[at])))
        };
        // Powers of two keep every value exact, so that no comparison hangs on a rounding.
        let divisor = select(vec![-4.0, 0.5, 2.0, 8.0]).prop_map(number);
        let choice = [term.clone(), term.clone(), term.clone()].prop_map(|[test, yes, no]| {
            let text = format!("np.where({}, {},{})", test.text, yes.text, no.text);
            Written::new(text, ATOM, |at| if test.values[at] == 0.0 { no.values[at] } else { yes.values[at] })
        });
        prop_oneof![
            5 => (term.clone(), select(binary.clone()), term.clone()).prop_map(join),
            3 => (term.clone(), select(by_constant.clone()), divisor).prop_map(join),
            1 => unary(|of| format!("-{}", of.within(6)), 6, |value| -value),
            1 => unary(|of| format!("{}**2", of.within(ATOM)), 7, |value| value * value),
            1 => unary(|of| format!("floor({})", of.text), ATOM, f64::floor),
            1 => unary(|of| format!("({}).astype(int32)", of.text), ATOM, f64::trunc),
            1 => choice,
        ]
    })
}

/// A condition in the dialect's spellings, with no needless parentheses.
fn any_condition() -> impl Strategy<Value = Written<bool>> {
    type Test = (&'static str, fn(usize, usize) -> bool);
    let tests: Vec<Test> = vec![
        ("v === #", |v, n| v == n),
        ("`v`=='#'", |v, n| v == n),
        ("v !== #", |v, n| v != n),
        ("# < \"v\"", |v, n| n < v),
        ("v*2-1<=#", |v, n| 2 * v - 1 <= n),
        ("v / 2 > #", |v, n| v > 2 * n),
        ("v not in (2, #)", |v, n| v != 2 && v != n),
        ("v BETWEEN 3 AND #", |v, n| (3..=n).contains(&v)),
        ("c >= # /* c is 10 - v */", |v, n| 10 - v >= n),
    ];
    let test = (select(tests), 1..9usize).prop_map(|((text, holds), number)| {
        Written::new(text.replace('#', &number.to_string()), ATOM, |at| holds(at + 1, number))
    });
    test.prop_recursive(4, 16, 2, |part| {
        let both = (part.clone(), any::<bool>(), part.clone()).prop_map(|(a, is_and, b)| {
            let (word, level) = if is_and { ("AND", 2) } else { ("or", 1) };
            let value = |at: usize| if is_and { a.values[at] & b.values[at] } else { a.values[at] | b.values[at] };
            Written::new(format!("{} {word}\n{}", a.within(level), b.within(level)), level, value)
        });
        prop_oneof![3 => both, 1 => part.prop_map(|a| Written::new(format!("NOT {}", a.within(3)), 3, |at| !a.values[at]))]
    })
}

/// Valid text with a few of its words replaced, dropped or doubled.
fn garbled(valid: Vec<&'static str>, strays: &'static str) -> impl Strategy<Value = String> {
    let edits =
        prop::collection::vec((any::<prop::sample::Index>(), select(Vec::from_iter(strays.split(' '))), 0..3), 1..4);
    (select(valid), edits).prop_map(|(text, edits)| {
        let mut words = Vec::from_iter(text.split(' '));
        for (place, stray, kind) in edits {
            let at = place.index(words.len());
            match kind {
                0 => words[at] = stray,
                1 => words[at] = "",
                _ => words.insert(at, stray),
            }
        }
        words.join(" ")
    })
}

#[test]
fn a_calc_means_what_it_means_in_python() {
    let site = nine_codes();
    check(150, any_calc(), async |calc| {
        let expected = Value::from_iter((1..).zip(calc.values).map(|(v, c)| json!({"v": v, "c": c})));
        assert_close(&run(&site, &calc.text, "SELECT v, c FROM data ORDER BY v").await.unwrap(), &expected, 1e-12);
    });
}

#[test]
fn whole_numbers_of_any_size_and_sign_divide_as_in_python() {
    let (site, limit) = (Site::new(), 10i64.pow(15));
    site.tile("v", 0, 6, &[], |column, row| (1 + column + 6 * row) as u8);
    for from in [-20, -limit, limit - 37, limit] {
        for divisor in [7, 10_000, limit - 3, -7] {
            let calc = |sign: &str| format!("(A + {from}) {sign} {divisor}");
            let layer = |name, sign| json!({"name": name, "source_layer": "v", "no_data": null, "calc": calc(sign)});
            let stored = json!({"name": "v", "source_uri": "v/{tile_id}.tif", "grid": "1/6"});
            site.json("env.json", &json!([stored, layer("q", "//"), layer("r", "%")]));
            let divided = |dividend: i64| {
                let quotient = (dividend * divisor.signum()).div_euclid(divisor.abs());
                json!({"q": quotient, "r": dividend - quotient * divisor})
            };
            let rows = site.query("--env env.json --bbox 0,0,1,1", "SELECT q, r FROM data").rows();
            assert_eq!(rows, Value::from_iter((from + 1..=from + 36).map(divided)));
        }
    }
}

#[tokio::test]
async fn a_remainder_of_zero_has_the_sign_of_the_divisor() {
    let site = nine_codes();
    for (calc, c) in [("1 / (-A % 1) > 0", 1), ("1 / (-A * 1.5 % 0.5) > 0", 1), ("1 / (A % -1) > 0", 0)] {
        assert_eq!(run(&site, calc, "SELECT DISTINCT c FROM data").await.unwrap(), json!([{"c": c}]), "{calc}");
    }
}

#[test]
fn a_condition_keeps_the_pixels_at_which_it_holds() {
    let site = nine_codes();
    check(150, any_condition(), async |condition| {
        let kept = (1..).zip(condition.values).filter(|(_, holds)| *holds).map(|(v, _)| json!({"v": v, "count": 1}));
        let sql = format!("SELECT v, COUNT(*) FROM data WHERE {} GROUP BY v", condition.text);
        assert_eq!(run(&site, "10 - A", &sql).await.unwrap(), Value::from_iter(kept));
    });
}

#[test]
fn a_garbled_calc_works_or_is_blamed_on_its_layer() {
    let site = nine_codes();
    let valid =
        vec!["floor( A / 10000 ) .astype( uint8 )", "A * area * ( 0.5 * 44 / 12 )", "where( A > 3 , A ** 2 , - A )"];
    check(300, garbled(valid, "( ) , . ' \" ** // A area 0 1e999 9999999999999999999999 np. é & < -"), async |calc| {
        let outcome = run(&site, &calc, "SELECT SUM(c) FROM data").await;
        assert!(matches!(&outcome, Ok(_) | Err(Error::Layer { .. })), "{outcome:?}");
    });
}

#[test]
fn garbled_sql_works_or_is_refused() {
    let site = nine_codes();
    let valid = vec![
        "SELECT v , SUM( area__ha ) AS a FROM data WHERE c > 3 AND v IN ( 1 , 2 ) GROUP BY v HAVING a > 0 ORDER BY 2 DESC LIMIT 3",
        "WITH t AS ( SELECT latitude , c FROM v ) SELECT MEDIAN( c ) , COUNT( DISTINCT latitude ) FROM t",
        "SELECT CASE WHEN v = 1 THEN 'a' END AS k , MODE( c ) FILTER ( WHERE v > 2 ) FROM v GROUP BY k",
    ];
    let strays =
        "( ) , . ' \" ` ; * - / === NULL true 0 -1 1e999 99999999999999999999 v c é SUM( DISTINCT NOT OR AS BY '2020'";
    check(600, garbled(valid, strays), async |sql| {
        let outcome = run(&site, "10 - A", &sql).await;
        assert!(matches!(&outcome, Ok(_) | Err(Error::Request(_))), "{outcome:?}");
    });
}

#[test]
fn each_pixel_is_in_the_cell_that_h3o_finds_for_it_alone() {
    const SIDE: usize = 96;
    let site = Site::new();
    // A pentagon's sides, and those near it, bend where they cross from one face of the icosahedron to the next.
    let pentagons = Resolution::Zero.pentagons().map(LatLng::from).map(|at| (at.lng(), at.lat()));
    let awkward = select(Vec::from_iter(pentagons.chain([(180.0, 10.0), (0.0, 90.0), (40.0, -90.0)])));
    check(80, (prop_oneof![awkward, (-180.0..180.0, -90.0..90.0)], 0..=15u8), async |((x, y), number)| {
        let resolution = Resolution::try_from(number).unwrap();
        let step = resolution.edge_length_rads().to_degrees() / 12.0;
        let reach = step * SIDE as f64 / 2.0;
        let geotransform = [x - reach, step, 0.0, y.clamp(reach - 90.0, 90.0 - reach) + reach, 0.0, -step];
        site.raster("v.tif", &GeoTiff { geotransform, ..degrees(SIDE, SIDE) }, |_, _, _| 1u8);
        let rasters = [("v".into(), site.path("v.tif").display().to_string())];
        let catalog = Catalog::open(Environment::default(), &rasters, std::sync::Arc::new(Gdal)).await.unwrap().into();
        let sql = format!("SELECT latitude, longitude, h3(latitude, longitude, {number}) AS cell FROM v");
        let rows = kit::rows(&sql, &catalog, Zones::extent(), false).await.unwrap();
        assert_eq!(rows.as_array().unwrap().len(), SIDE * SIDE);
        for row in rows.as_array().unwrap() {
            let point = LatLng::new(row["latitude"].as_f64().unwrap(), row["longitude"].as_f64().unwrap()).unwrap();
            assert_eq!(row["cell"], point.to_cell(resolution).to_string(), "{row}");
        }
    });
}

#[test]
fn a_percentile_of_many_floats_is_that_of_the_sorted_list() {
    const SIDE: usize = 400;
    let site = Site::new();
    let value = |at: usize| (at * 7919 % 100_003) as f32 / 8.0 - 900.0;
    site.tile("v", 0, SIDE, &["TILED=YES"], |column, row| value(column + SIDE * row));
    let mut sorted = Vec::from_iter((0..SIDE * SIDE).map(|at| f64::from(value(at))));
    sorted.sort_by(f64::total_cmp);
    let distinct = sorted.chunk_by(|a, b| a == b).count();
    site.query("--raster v=v/01N_000E.tif", "SELECT COUNT(DISTINCT v) FROM v").gives(json!([{"count": distinct}]));
    for fraction in [0.0, 0.123_456, 0.5, 1.0] {
        let position = fraction * (sorted.len() - 1) as f64;
        let (low, high) = (sorted[position as usize], sorted[position.ceil() as usize]);
        site.query("--raster v=v/01N_000E.tif", &format!("SELECT QUANTILE_CONT(v, {fraction}) AS p FROM v"))
            .gives(json!([{"p": low + (high - low) * position.fract()}]));
    }
}
