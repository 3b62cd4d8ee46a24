//! The kernels of a table whose rows are in host memory, behind the device's [`ways`](super::ways).

mod find;
mod refill;

pub use find::{AdmitCached, FindCached, LookupCached};
pub use refill::{
    ChooseWays, Exchange, ExchangeRows, INDEX_ORDER_BITS, ListUncached, ROW_ORDER_BITS, Redirect,
    Refill,
};
