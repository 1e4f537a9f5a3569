//! Links the program so that it starts quickly. Every `sbatch` and `squeue` pays for the loading of all of it.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if std::env::var("TARGET").is_ok_and(|target| target.contains("linux-gnu")) {
        // At a fixed address the loader has no pointers to patch. Libraries, heap and stack are still placed at random.
        println!("cargo::rustc-link-arg-bins=-no-pie");
        // The unwinder is linked in, which leaves one shared library fewer to load.
        println!("cargo::rustc-link-lib=static:-bundle,+whole-archive=gcc_eh");
    }
}
