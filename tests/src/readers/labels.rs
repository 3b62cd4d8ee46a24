//! Labels and thresholds.

use warpstore::data::{Columns, DataError};

use super::load;
use crate::tables::assert_error;

fn labels(cells: &[&str], threshold: Option<f64>) -> Result<Vec<f32>, DataError> {
    let text = format!("label;a\n{};x\n", cells.join(";x\n"));
    Ok(load(text, &Columns { threshold, ..Columns::default() })?.1.labels().to_vec())
}

#[test]
fn labels_are_read_in_their_usual_spellings() {
    let cases: [(&[&str], Option<f64>, &[f32]); 9] = [
        (&["0", "1", "0.0", "1.0", " 1 ", "-0"], None, &[0.0, 1.0, 0.0, 1.0, 1.0, 0.0]),
        (&["-1", "+1", "-1.0"], None, &[0.0, 1.0, 0.0]),
        (&["true", "FALSE", "T", "f"], None, &[1.0, 0.0, 1.0, 0.0]),
        (&["Yes", "no", "y", "N"], None, &[1.0, 0.0, 1.0, 0.0]),
        (&["0,25", "1", "50%"], None, &[0.25, 1.0, 0.5]),
        (&["1", "3.5", "4", "5"], Some(4.0), &[0.0, 0.0, 1.0, 1.0]),
        (&["-1", "0", "1"], Some(0.0), &[0.0, 1.0, 1.0]),
        (&["-3", "-2,5"], Some(-2.5), &[0.0, 1.0]),
        (&["0.2", "0.7", "true"], Some(0.5), &[0.0, 1.0, 1.0]),
    ];
    for (cells, threshold, expected) in cases {
        assert_eq!(labels(cells, threshold).unwrap(), expected, "{cells:?}");
    }
}

#[test]
fn other_labels_are_refused() {
    let cases: [(&[&str], Option<f64>, &str); 9] = [
        (&["1", "2"], None, "line 3: the label is `2`"),
        (&["1", "5"], None, "--threshold"),
        (&["-0.5"], None, "the label is `-0.5`"),
        (&["1", "NaN"], None, "the label is `NaN`"),
        (&["-1", "0", "1"], None, "both -1 and 0"),
        (&["4", ""], Some(4.0), "line 3: the label is ``"),
        (&["good"], Some(4.0), "the label is `good`"),
        (&["1"], Some(f64::NAN), "the threshold is NaN"),
        (&["1"], Some(f64::INFINITY), "the threshold is inf"),
    ];
    for (cells, threshold, message) in cases {
        assert_error(labels(cells, threshold), message);
    }
}
