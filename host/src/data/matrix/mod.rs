//! Matrices of numbers in `.npy` and safetensors files.

mod file;
mod layout;
mod npy;
mod tensors;
mod value;

pub use file::MatrixFile;
pub use value::MatrixValue;
