//! NumPy's arrays and torch's tensors, lent to warpstore for the length of a call.

mod dtype;
mod lent;
mod site;
mod torch;
mod view;

pub use dtype::{DType, Element};
pub use lent::Lent;
pub use site::Site;
pub use torch::Torch;
pub use view::dtype_of;
