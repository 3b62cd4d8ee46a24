//! Changing the settings of a table that has rows.
