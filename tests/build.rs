//! Sets `cfg(real_data)` when `WARPSTORE_DATA` is set, and `cfg(mpirun)` when Open MPI's `mpirun` is
//! on the path, so that the tests that lack either are reported as ignored.

fn main() {
    println!("cargo::rustc-check-cfg=cfg(real_data)");
    println!("cargo::rerun-if-env-changed=WARPSTORE_DATA");
    if std::env::var_os("WARPSTORE_DATA").is_some() {
        println!("cargo::rustc-cfg=real_data");
    }
    println!("cargo::rustc-check-cfg=cfg(mpirun)");
    println!("cargo::rerun-if-env-changed=PATH");
    let version = std::process::Command::new("mpirun").arg("--version").output();
    if version.is_ok_and(|output| String::from_utf8_lossy(&output.stdout).contains("Open MPI")) {
        println!("cargo::rustc-cfg=mpirun");
    }
}
