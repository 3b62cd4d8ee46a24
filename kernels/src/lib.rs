//! The device code of warpstore, and the means to write more of it.
//!
//! Other crates may rely on the items at this crate's root. Its modules serve `warpstore` alone, and
//! change freely.
//!
//! A kernel is a struct of arguments that implements [`Kernel`] (written against a [`Warp`] of any
//! width) or [`BlockKernel`] (written against a whole [`Block`]), and is named by [`entry!`]. The
//! same source is compiled to PTX for the GPU and natively for the CPU.
//!
//! # Safety
//!
//! Every `unsafe fn` here has one contract unless it says more: each [`Ptr`] that it is given, or
//! that `self` holds, addresses live memory of the running device with the length that its
//! documentation states, and no other launch writes that memory meanwhile. The host's wrapper for
//! the kernel upholds this. Kernels never panic, since a trap destroys the CUDA context: no slice
//! indexing that the compiler cannot prove, and no division by a value that it cannot see is
//! non-zero.

#![no_std]
#![cfg_attr(target_arch = "nvptx64", feature(abi_ptx, asm_experimental_arch, stdarch_nvptx))]
#![cfg_attr(target_arch = "nvptx64", feature(abi_unadjusted, link_llvm_intrinsics))]
#![cfg_attr(target_arch = "nvptx64", expect(internal_features, reason = "for the collectives"))]
#![expect(clippy::missing_safety_doc, reason = "the crate states one contract for all kernels")]

#[cfg(not(target_arch = "nvptx64"))]
extern crate std;

pub mod arch;
pub mod cluster;
pub mod embedding;
pub mod fault;
pub mod first;
pub mod graph;
pub mod hash;
pub mod holes;
mod kernel;
mod lanes;
pub mod map;
pub mod memory;
mod ptr;
pub mod scan;
pub mod slots;
pub mod sort;

pub use arch::math::sqrt;
pub use kernel::{BlockKernel, Entry, Kernel, Module};
pub use lanes::{Block, Steps, Team, Warp};
pub use ptr::{Local, Offset, Once, Ptr};

// A program compiles only the modules that it uses, so large kernels that are alternatives to each
// other lie apart.
modules!(
    memory,
    scan,
    sort,
    sort_small,
    sort_medium,
    unique,
    pull,
    pull_unaligned,
    bags,
    pool,
    pool_unaligned,
    pool_admit,
    pool_admit_unaligned,
    pool_admit_ctr,
    join,
    merge,
    push,
    push_per_weight,
    push_unaligned,
    push_per_space,
    ctr,
    ctr_per_weight,
    store,
    store_ctr,
    erase,
    sweep,
    usage,
    pass,
    cache,
    cache_admit,
    serve,
    serve_pool,
    serve_pool_unaligned,
    serve_codes,
    serve_codes_unaligned,
    route,
    route_merge,
    map,
    nodes,
    features,
    sample,
    sample_each,
    weighted,
    race,
    negatives,
    timed,
    exclude,
    walk,
    label,
    relabel,
    aggregate,
    route_nodes,
);
