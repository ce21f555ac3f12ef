fn main() {
    // `sqlx::migrate!` does not notice new files. Every service depends on this crate, so all are rebuilt.
    println!("cargo:rerun-if-changed=../migrations");
}
