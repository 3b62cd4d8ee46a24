//! Sets `cfg(real_data)` when `WARPSTORE_DATA` is set, so that without it the tests that need the
//! data are reported as ignored.

fn main() {
    println!("cargo::rustc-check-cfg=cfg(real_data)");
    println!("cargo::rerun-if-env-changed=WARPSTORE_DATA");
    if std::env::var_os("WARPSTORE_DATA").is_some() {
        println!("cargo::rustc-cfg=real_data");
    }
}
