//! Names the shared library's ABI, so that a program never loads a release that it does not fit.

fn main() {
    // Before 1.0, each minor release may change the ABI.
    let abi = match env!("CARGO_PKG_VERSION_MAJOR") {
        "0" => concat!("0.", env!("CARGO_PKG_VERSION_MINOR")),
        major => major,
    };
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libpollwire.so.{abi}");
    println!("cargo::rerun-if-changed=build.rs");
}
