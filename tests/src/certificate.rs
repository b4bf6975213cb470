//! What a test needs for TLS.

use std::fs;

use tempfile::TempDir;

/// The files of a new certificate for 127.0.0.1, which is its own authority.
pub struct Certificate {
    pub chain: String,
    pub key: String,
    _directory: TempDir,
}

impl Certificate {
    pub fn generate() -> Self {
        let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        let directory = TempDir::new().unwrap();
        let [chain, key] =
            [("chain.pem", made.cert.pem()), ("key.pem", made.signing_key.serialize_pem())].map(|(name, pem)| {
                let path = directory.path().join(name);
                fs::write(&path, pem).unwrap();
                path.to_str().unwrap().to_owned()
            });
        Self { chain, key, _directory: directory }
    }
}
