use std::collections::BTreeSet;
use std::os::unix::fs::PermissionsExt;
use std::sync::Barrier;
use std::{fs, thread};

use local_servers::secret;

use crate::support::private_dir;

#[test]
fn callers_that_race_get_one_private_secret() {
    let dir = private_dir();
    let path = dir.path().join("keys/api");
    let start = Barrier::new(16);
    let racer = || {
        start.wait();
        secret(&path).unwrap()
    };
    let seen: BTreeSet<String> = thread::scope(|scope| {
        let racers: Vec<_> = (0..16).map(|_| scope.spawn(racer)).collect();
        racers.into_iter().map(|racer| racer.join().unwrap()).collect()
    });

    assert_eq!(seen, BTreeSet::from([secret(&path).unwrap()]));
    assert!(!seen.contains(&secret(&dir.path().join("keys/admin")).unwrap()));
    assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn an_empty_file_is_not_a_secret() {
    let dir = private_dir();
    let path = dir.path().join("api");
    fs::write(&path, "\n").unwrap();
    assert!(secret(&path).unwrap_err().to_string().contains("is empty"));
}
