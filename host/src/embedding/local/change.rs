//! Giving a local table other settings.
