//! Tables behind pointers.

use std::ops::{Deref, DerefMut};

use super::store::{Store, Trainable};
use super::table::TableOf;

/// Any table, or a pointer to one, such as an `Arc` or a lock's guard.
///
/// Functions that take any table have this bound, since Rust does not dereference a generic argument.
pub trait AsTable {
    /// The table's store.
    type Store: Store + ?Sized;

    /// The table.
    fn as_table(&self) -> &TableOf<Self::Store>;
}

/// Likewise, for functions that change the table.
pub trait AsTableMut: AsTable<Store: Trainable> {
    /// The table.
    fn as_table_mut(&mut self) -> &mut TableOf<Self::Store>;
}

impl<S: Store + ?Sized> AsTable for TableOf<S> {
    type Store = S;

    fn as_table(&self) -> &Self {
        self
    }
}

impl<S: Trainable + ?Sized> AsTableMut for TableOf<S> {
    fn as_table_mut(&mut self) -> &mut Self {
        self
    }
}

impl<P: Deref<Target: AsTable>> AsTable for P {
    type Store = <P::Target as AsTable>::Store;

    fn as_table(&self) -> &TableOf<Self::Store> {
        (**self).as_table()
    }
}

impl<P: DerefMut<Target: AsTableMut>> AsTableMut for P {
    fn as_table_mut(&mut self) -> &mut TableOf<Self::Store> {
        (**self).as_table_mut()
    }
}
