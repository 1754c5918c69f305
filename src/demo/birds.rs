//! Made-up sightings of real birds, crowded along South America's rivers and mountains and around its towns.

use std::f64::consts::TAU;
use std::io::{self, Write};

use super::noise::{random, smooth};

const RECORDS: usize = 120_000;

/// A line of longitudes and latitudes, how many degrees its towns stray from it, and the birds that live there.
struct Route(&'static [(f64, f64)], f64, [&'static str; 3]);

const FOREST: [&str; 3] = ["Ara macao", "Opisthocomus hoazin", "Harpia harpyja"];
const MOUNTAINS: [&str; 3] = ["Zonotrichia capensis", "Vultur gryphus", "Merganetta armata"];
const PLAINS: [&str; 3] = ["Ramphastos toco", "Jabiru mycteria", "Rhea americana"];
#[rustfmt::skip]
const ROUTES: [Route; 9] = [
    Route(&[(-74.5, -8.4), (-73.2, -3.7), (-69.9, -4.2), (-66.0, -2.6), (-63.1, -4.0), (-60.0, -3.1), (-53.5, -2.2)], 2.6, FOREST),
    Route(&[(-69.2, -12.6), (-65.3, -10.8), (-63.9, -8.8), (-61.3, -5.8), (-58.8, -3.4)], 3.5, FOREST),
    Route(&[(-57.5, 2.0), (-60.0, -2.5), (-62.9, -1.0), (-67.1, -0.1), (-67.6, 5.6), (-65.0, 7.0)], 2.8, FOREST),
    Route(&[(-63.9, -8.8), (-61.9, -10.9), (-60.1, -12.7), (-56.1, -15.6), (-54.7, -5.0)], 3.5, FOREST),
    Route(&[(-71.1, 7.6), (-74.1, 4.7), (-77.8, -0.2), (-77.6, -6.2), (-74.6, -11.5), (-72.0, -13.5), (-68.1, -16.5)], 1.4, MOUNTAINS),
    Route(&[(-68.1, -16.5), (-65.3, -19.0), (-65.4, -24.8), (-68.8, -32.9), (-70.5, -41.1)], 2.0, MOUNTAINS),
    Route(&[(-56.1, -15.6), (-57.6, -19.0), (-57.6, -25.3), (-58.8, -28.5), (-62.7, -34.5)], 3.4, PLAINS),
    Route(&[(-54.6, -28.5), (-52.2, -23.3), (-48.5, -21.0), (-44.5, -19.0), (-43.0, -14.0), (-39.8, -7.4)], 2.4, PLAINS),
    Route(&[(-49.5, -20.0), (-47.9, -15.8), (-48.3, -10.2), (-47.5, -5.8)], 3.2, PLAINS),
];

/// Writes them as CSV, with GBIF's names for the columns.
pub fn write(out: &mut dyn Write) -> io::Result<()> {
    writeln!(out, "species,basisOfRecord,year,month,decimalLatitude,decimalLongitude")?;
    for record in 0..RECORDS {
        let chance = |draw: usize| random(20, record, draw);
        let route = (chance(0) * ROUTES.len() as f64) as usize;
        let Route(line, stray, birds) = ROUTES[route];
        // Most are seen near a town, and the first towns are the busiest.
        let town = (chance(1) < 0.94).then(|| (chance(2).powi(4) * 260.0) as usize);
        let along = town.map_or(chance(2), |town| random(21, route, town)) * (line.len() - 1) as f64;
        let (from, to, part) = (line[along as usize], line[along as usize + 1], along.fract());
        let aside = |stream| match town {
            Some(town) => stray * (random(stream, route, town) - random(stream + 2, route, town)),
            None => smooth(stream, 4.0 * along, route as f64) - 0.5,
        };
        let reach = if town.is_some() { 0.012 * stray } else { 0.02 } * -(1.0 - 0.999 * chance(3)).ln() * chance(4);
        let longitude = from.0 + part * (to.0 - from.0) + aside(22) + reach * (TAU * chance(5)).cos();
        let latitude = from.1 + part * (to.1 - from.1) + aside(23) + reach * (TAU * chance(5)).sin();
        let year = 2024 - (-9.0 * (1.0 - 0.9997 * chance(6)).ln()) as i32;
        let basis = match chance(7) {
            draw if f64::from(year) < 1965.0 + 40.0 * draw => "PRESERVED_SPECIMEN",
            draw if draw < 0.1 && year > 2012 => "MACHINE_OBSERVATION",
            _ => "HUMAN_OBSERVATION",
        };
        let (species, month) = (birds[(chance(8).powi(2) * 3.0) as usize], 1 + (chance(9) * 12.0) as u8);
        writeln!(out, "{species},{basis},{year},{month},{latitude:.5},{longitude:.5}")?;
    }
    Ok(())
}
