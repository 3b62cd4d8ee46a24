//! Reading a saved table's rows without loading it.
