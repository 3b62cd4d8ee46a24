//! GPU-resident embedding tables and graph sampling.
