//! Changing the settings of a live table.

mod rates;
mod settings;
mod steps;
