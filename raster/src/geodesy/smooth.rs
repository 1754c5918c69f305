//! Evaluates a costly, mostly smooth function of position at every pixel of a rectangle.
//!
//! A projection takes some 200 ns a point, a hundred times the cost of decoding a pixel. So it is evaluated on a
//! coarse lattice and interpolated with cubics. Each lattice cell is checked against the exact value at its middle,
//! and one that misses (at a pole, a seam or the edge of the globe) is evaluated pixel by pixel. The lattice is
//! anchored to the grid, so a pixel's value does not depend on the rectangle that it is asked for in.

use std::array;

use geo_types::Coord;
use itertools::{Itertools, iproduct};

use crate::grid::Rect;

/// How far an interpolated value may be from the exact one.
#[derive(Clone, Copy)]
pub struct Tolerance {
    pub relative: f64,
    pub absolute: f64,
}

/// `exact` at the centre of each pixel of `rect`, row by row.
pub fn sample<const N: usize>(
    rect: Rect,
    spacing: i32,
    tolerance: Tolerance,
    exact: impl Fn(&[Coord]) -> Vec<[f64; N]>,
) -> Vec<[f64; N]> {
    let exact_at = |pixels: &mut dyn Iterator<Item = (i32, i32)>| {
        exact(&pixels.map(|(row, column)| Coord { x: f64::from(column) + 0.5, y: f64::from(row) + 0.5 }).collect_vec())
    };
    let cells = rect.tiles((spacing, spacing));
    let each_cell = || iproduct!(cells.rows(), cells.columns());
    let lattice = Rect::new(cells.left - 1..cells.right + 2, cells.top - 1..cells.bottom + 2);
    let nodes = exact_at(&mut iproduct!(lattice.rows(), lattice.columns()).map(|(y, x)| (y * spacing, x * spacing)));
    let middles = exact_at(&mut each_cell().map(|(y, x)| (y * spacing + spacing / 2, x * spacing + spacing / 2)));
    let weights = (0..spacing).map(|step| cubic_weights(f64::from(step) / f64::from(spacing))).collect_vec();

    let mut values = vec![[0.0; N]; rect.width() * rect.height()];
    for ((cell_y, cell_x), middle) in each_cell().zip(middles) {
        let (top, left) = (cell_y * spacing, cell_x * spacing);
        let Some(part) = Rect::new(left..left + spacing, top..top + spacing).intersection(rect) else { continue };
        let corner = (cell_y - cells.top) as usize * lattice.width() + (cell_x - cells.left) as usize;
        let nodes_of_row = |step: i32| -> [[f64; N]; 4] {
            array::from_fn(|x| {
                blend(&weights[step as usize], &array::from_fn(|y| nodes[corner + y * lattice.width() + x]))
            })
        };
        let guess = blend(&weights[spacing as usize / 2], &nodes_of_row(spacing / 2));
        let is_smooth =
            (0..N).all(|i| (guess[i] - middle[i]).abs() <= tolerance.absolute + tolerance.relative * middle[i].abs());
        for row in part.rows() {
            let start = (row - rect.top) as usize * rect.width() + (part.left - rect.left) as usize;
            let line = &mut values[start..start + part.width()];
            if is_smooth {
                let row_nodes = nodes_of_row(row - top);
                for (value, weights) in line.iter_mut().zip(&weights[(part.left - left) as usize..]) {
                    *value = blend(weights, &row_nodes);
                }
            } else {
                line.copy_from_slice(&exact_at(&mut part.columns().map(|column| (row, column))));
            }
        }
    }
    values
}

/// Lagrange's weights at `t` for nodes at -1, 0, 1 and 2.
fn cubic_weights(t: f64) -> [f64; 4] {
    let (a, b, c, d) = (t + 1.0, t, t - 1.0, t - 2.0);
    [-b * c * d / 6.0, a * c * d / 2.0, -a * b * d / 2.0, a * b * c / 6.0]
}

fn blend<const N: usize>(weights: &[f64; 4], nodes: &[[f64; N]; 4]) -> [f64; N] {
    array::from_fn(|i| (0..4).map(|node| weights[node] * nodes[node][i]).sum())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_jump_is_not_smoothed_over() {
        let function =
            |at: Coord| (at.x / 9000.0).sin() * (at.y / 7000.0).cos() + if at.x > 41.2 { 360.0 } else { 0.0 };
        let rect = Rect::new(-70..150, -3..40);
        let tolerance = Tolerance { relative: 0.0, absolute: 1e-10 };
        let values = sample(rect, 16, tolerance, |centres| centres.iter().map(|&at| [function(at)]).collect());
        for ((row, column), [value]) in iproduct!(rect.rows(), rect.columns()).zip(values) {
            let centre = Coord { x: f64::from(column) + 0.5, y: f64::from(row) + 0.5 };
            assert!((value - function(centre)).abs() < 1e-10, "{centre:?}");
        }
    }
}
