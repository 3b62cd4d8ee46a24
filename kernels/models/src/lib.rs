//! The device code of `warpstore::models`. It serves that module alone, and changes freely.
//!
//! A kernel is sound if each of its pointers addresses what its field's documentation states, and no
//! other launch writes that memory meanwhile.

#![no_std]
#![cfg_attr(target_arch = "nvptx64", feature(abi_ptx, asm_experimental_arch))]

pub mod coverage;
pub mod fm;
pub mod logistic;

warpstore_kernels::modules!(fm);
