use std::fs;
use std::os::unix::fs::symlink;
use std::sync::Arc;
use std::time::Duration;

use felix_fila_tls::testing::Authority;
use felix_fila_tls::{Reloaded, ServerTls};

use crate::{client, handshake};

#[tokio::test]
async fn a_swapped_directory_brings_a_new_certificate_and_client_ca() {
    let dir = tempfile::tempdir().unwrap();
    let [old, new] = ["old", "new"].map(|name| {
        let authority = Authority::new(&dir.path().join(name), "ca");
        client(&authority.ca, Some(authority.issue("tls", &["localhost"])))
    });
    let data = dir.path().join("..data");
    symlink("old", &data).unwrap();
    let [cert, key, ca] = ["tls.crt", "tls.key", "ca.pem"].map(|name| data.join(name));
    let tls = ServerTls::load(&cert, &key, Some(&ca)).unwrap();
    let server = Arc::new(tls.config(None).unwrap());
    assert!(handshake(&old, &server).is_ok() && handshake(&new, &server).is_err());

    symlink("new", dir.path().join("..next")).unwrap();
    fs::rename(dir.path().join("..next"), &data).unwrap();
    let taken = async {
        while handshake(&new, &server).is_err() {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    tokio::select! {
        () = tls.watch() => unreachable!(),
        taken = tokio::time::timeout(Duration::from_secs(60), taken) => taken.unwrap(),
    }
    let old_identity = felix_fila_tls::ClientTls { identity: old.identity, ..new };
    assert!(handshake(&old_identity, &server).is_err());
}

#[test]
fn a_bad_replacement_leaves_the_old_value() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, "1").unwrap();
    let number = Reloaded::load(&[file.path()], |files| {
        files[0].text()?.parse::<u8>().map_err(|_| files[0].fault("is no number"))
    });
    let number = number.unwrap();
    let after = |text| {
        fs::write(&file, text).unwrap();
        (number.reload().ok(), *number.get())
    };
    assert_eq!(["1", "x", "2"].map(after), [(Some(false), 1), (None, 1), (Some(true), 2)]);
    fs::remove_file(&file).unwrap();
    assert!(number.reload().is_err() && *number.get() == 2);
}
